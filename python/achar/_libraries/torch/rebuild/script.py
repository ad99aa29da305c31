"""TorchScript modules and functions."""

import io
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from achar._libraries.torch.internals import script as internals


def torchscript_module(saved: bytes) -> Module:
    """A module as `torch.jit.save` wrote it, with its tensors still to be given."""
    return torch.jit.load(io.BytesIO(saved))


def torchscript_fill(
    module: Module, state: tuple[dict[str, Any], dict[str, Any], dict[str, Module]]
) -> None:
    """Sets tensors by their paths, Python's attributes, and submodules that were loaded earlier."""
    tensors, attributes, earlier = state
    internals.fill(module, tensors)
    vars(module).update(attributes)
    for path, child in earlier.items():
        internals.adopt(module, path, child)


def torchscript_function(name: str, code: str | bytes) -> Any:
    """A function from its TorchScript source, or from what `torch.jit.save` wrote."""
    if isinstance(code, str):
        return internals.compile_source(code, name)
    return internals.as_function(torchscript_module(code), name)


def torchscript_mkldnn(
    cls: type, dense: dict[str, Tensor], settings: dict[str, Any], training: bool
) -> Module:
    return internals.mkldnn_module(cls, dense, settings).train(training)
