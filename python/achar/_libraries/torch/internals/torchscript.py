"""Wraps torch's private names for TorchScript, and for the modules that `to_mkldnn` makes."""

import copy
import io
import re
import zipfile
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_any, tree_map_only

from achar._errors import LoadError, SaveError
from achar._libraries.torch.internals import relies_on_internals
from achar._libraries.torch.internals.modules import BOOKKEEPING

_WRAPPER_ATTRIBUTES = ("_actual_script_module", "_c", "_concrete_type", "_initializing", "_name")
_MKLDNN_SETTINGS = ("stride", "padding", "dilation", "groups", "eps")
# TorchScript tells same-named classes apart by this suffix, from a process-wide counter.
_MANGLING = re.compile(rb"___torch_mangle_\d+[./]?")


@relies_on_internals(SaveError, "save a TorchScript module")
def save_without_tensors(module: Module) -> tuple[bytes, dict[str, Any]]:
    """Return `torch.jit.save`'s bytes for a copy with empty tensors, and the tensors by path."""
    tensors: dict[str, Any] = {}
    return _copy_without_tensors(module._c, "", tensors).save_to_buffer(), tensors


def _copy_without_tensors(module: Any, prefix: str, tensors: dict[str, Any]) -> Any:
    # Its own __setstate__ runs at load, and needs the real values.
    if module._has_method("__getstate__"):
        return module
    clone = copy.copy(module)
    for name, value in torch._C._jit_debug_module_iterators(module)["named_attributes"]:
        # A recurrent layer computes with a list of its parameters.
        if tree_any(torch.is_tensor, value):
            tensors[prefix + name] = value
            clone.setattr(
                name, tree_map_only(Tensor, lambda _: torch.empty(0, device="cpu"), value)
            )
    for name, child in torch._C.ModuleDict(module).items():
        clone.setattr(name, _copy_without_tensors(child, f"{prefix}{name}.", tensors))
    return clone


@relies_on_internals(LoadError, "rebuild a TorchScript module")
def fill(module: Module, tensors: dict[str, Any]) -> None:
    for path, value in tensors.items():
        *steps, name = path.split(".")
        owner = module._c
        for step in steps:
            owner = owner.getattr(step)
        owner.setattr(name, value)


@relies_on_internals(LoadError, "rebuild a TorchScript module")
def adopt(module: Module, path: str, child: Module) -> None:
    """Put `child`, loaded earlier, in place of its copy at `path`, so that it stays shared."""
    *steps, name = path.split(".")
    for step in steps:
        module = module._modules[step]
    vars(child).update(vars(module._modules[name]))
    for method in [key for key, value in vars(child).items() if _is_method(value)]:
        del vars(child)[method]
    module._modules._python_modules[name] = child


def _is_method(value: object) -> bool:
    return isinstance(value, torch._C.ScriptMethod)


def python_attributes(module: Module) -> dict[str, Any]:
    """Return the attributes that were set from Python, which TorchScript does not save."""
    return {
        name: value
        for name, value in vars(vars(module).get("_actual_script_module", module)).items()
        if name not in BOOKKEEPING
        and name not in _WRAPPER_ATTRIBUTES
        and not _is_method(value)
        and not hasattr(getattr(value, "__func__", None), "_torchscript_modifier")
    }


def canonical_form(saved: bytes) -> list[tuple[bytes, bytes]]:
    """Return a TorchScript file's code and data without source locations or mangled names."""

    def records(archive: zipfile.ZipFile) -> Iterator[tuple[bytes, bytes]]:
        for path in archive.namelist():
            name = _MANGLING.sub(b"", path.partition("/")[2].encode())
            if name.endswith((b".py", b".pkl")) and not name.startswith(b"traced_inputs"):
                yield (
                    name.replace(b"/", b"").removesuffix(b"py").rstrip(b"."),
                    _MANGLING.sub(b"", archive.read(path)),
                )
            elif name.startswith((b"data/", b"constants/")):
                yield name, archive.read(path)

    with zipfile.ZipFile(io.BytesIO(saved)) as archive:
        return sorted(records(archive))


def standalone_source(function: Any) -> str | None:
    """Return the function's source if it compiles alone to the same. Only source keeps defaults."""
    try:
        again = compile_source(function.code, function.name)
    except (RuntimeError, AttributeError):
        return None
    return function.code if again.code == function.code else None


def compile_source(source: str, name: str) -> Any:
    return getattr(torch.jit.CompilationUnit(source), name)


@relies_on_internals(LoadError, "rebuild a TorchScript function")
def as_function(module: Module, name: str) -> Any:
    """Recover the function that `torch.jit.save` turned into `module`."""
    graph = module.forward.inlined_graph
    graph.eraseInput(0)
    return torch._C._create_function_from_graph(name, graph)


def mkldnn_settings(module: Module) -> dict[str, Any]:
    settings = {name: getattr(module, name) for name in _MKLDNN_SETTINGS if hasattr(module, name)}
    if hasattr(module, "exponential_average_factor"):
        settings["momentum"] = module.exponential_average_factor
    return settings


def mkldnn_module(cls: Any, dense: dict[str, Tensor], settings: dict[str, Any]) -> Module:
    """Build an MKL-DNN module from dense weights. Only its constructor can reorder them."""
    source = SimpleNamespace(**{name: tensor.cpu() for name, tensor in dense.items()}, **settings)
    if cls.__name__ == "MkldnnBatchNorm":
        vars(source).update(training=False, track_running_stats=True, affine=True)
        return cls(source)
    return cls(source, source.weight.dtype)
