"""Rebuilds TorchScript modules and functions."""

import io
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from achar._libraries.torch.internals import torchscript as internals


def torchscript_module(saved: bytes) -> Module:
    """Load a module from `torch.jit.save`'s bytes. `torchscript_fill` adds its tensors."""
    return torch.jit.load(io.BytesIO(saved))


def torchscript_fill(
    module: Module, state: tuple[dict[str, Any], dict[str, Any], dict[str, Module]]
) -> None:
    """Set the tensors by path, the Python attributes, and the submodules loaded earlier."""
    tensors, attributes, earlier = state
    internals.fill(module, tensors)
    vars(module).update(attributes)
    for path, child in earlier.items():
        internals.adopt(module, path, child)


def torchscript_function(name: str, code: str | bytes) -> Any:
    """Rebuild a function from its TorchScript source, or from `torch.jit.save`'s bytes."""
    if isinstance(code, str):
        return internals.compile_source(code, name)
    return internals.as_function(torchscript_module(code), name)


def torchscript_mkldnn(
    cls: type, dense: dict[str, Tensor], settings: dict[str, Any], training: bool
) -> Module:
    return internals.mkldnn_module(cls, dense, settings).train(training)
