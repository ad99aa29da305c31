"""Accesses the private attributes of `nn.Module` and of the modules that wrap another."""

import sys
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from achar._errors import LoadError, SaveError
from achar._libraries.torch.internals import changed, inherits, is_from, relies_on_internals
from achar._native.archive import WRAPPERS as WRAPPERS
from achar._objects.attributes import definer

PARAMETERS, BUFFERS, CHILDREN = "_parameters", "_buffers", "_modules"
TRANSIENT_BUFFERS = "_non_persistent_buffers_set"
EXTRA_STATE, METADATA = "_extra_state", "_metadata"
COMPILED_CALL = "_compiled_call_impl"
SET_BY_USE = ("_is_torch_compile", "_flat_weight_refs", "_output_capturing_hooks_installed")

_BLANK = vars(Module())
if not {PARAMETERS, BUFFERS, CHILDREN, TRANSIENT_BUFFERS} <= _BLANK.keys():
    raise changed(SaveError, "look into a module", "its tables have other names")

BOOKKEEPING = frozenset({*_BLANK, COMPILED_CALL})
"""The attributes that every module has."""
HOOK_TABLES = tuple(name for name in _BLANK if "hooks" in name)


def wrapped_name(cls: type) -> str | None:
    """Return the name of the wrapped child, if the class only wraps another module."""
    for base in cls.__mro__:
        # FSDP's child holds only shards, so it cannot stand in for the wrapper.
        if base.__name__ in WRAPPERS and is_from(base, "torch") and not is_sharded(base):
            return WRAPPERS[base.__name__]
    return None


def children(module: Module) -> list[tuple[str, Module]]:
    """List the children. Unlike `named_children`, this lists a shared child under each name."""
    return [(name, child) for name, child in module._modules.items() if child is not None]


def own_tensors(module: Module) -> dict[str, Tensor]:
    """Return the parameters and persistent buffers, without those of the children."""
    transient = module._non_persistent_buffers_set
    buffers = [item for item in module._buffers.items() if item[0] not in transient]
    return {name: t for name, t in (*module._parameters.items(), *buffers) if t is not None}


def replace_tensor(module: Module, name: str, tensor: Tensor) -> None:
    (module._parameters if name in module._parameters else module._buffers)[name] = tensor


def version_of(module: Module) -> Any:
    return module._version


def has_own_state(cls: type) -> bool:
    """Tell whether its `state_dict` may hold more than its parameters and buffers."""
    return packs(cls) or definer(cls, "get_extra_state") is not Module


def packs(cls: type) -> bool:
    return definer(cls, "_save_to_state_dict") not in (Module, torch.jit.ScriptModule)


def own_state(module: Module) -> dict[str, Any]:
    """Return what the module itself, without its children, puts in a `state_dict`."""
    destination: dict[str, Any] = OrderedDict()
    module._save_to_state_dict(destination, "", True)
    return dict(destination)


def repack(module: Module, entries: dict[str, Any], version: Any) -> None:
    """Make the module load `entries`, along with the tensors that it and its children hold."""
    state = OrderedDict({**own_tensors(module), **entries})
    for name, child in children(module):
        if _is_complete(child):
            child.state_dict(destination=state, prefix=f"{name}.")
    errors: list[str] = []
    module._load_from_state_dict(state, "", {"version": version}, True, [], [], errors)
    if errors:
        raise LoadError(f"{type(module).__name__} refused its own state: {' '.join(errors)}")


def _is_complete(module: Module) -> bool:
    """Return False if the module is part of a cycle that a load has not finished filling."""
    return CHILDREN in vars(module) and all(_is_complete(child) for _, child in children(module))


def has_broken_pickling(cls: type) -> bool:
    """Detect quantized convolutions, whose `__getstate__` omits `nn.Module`'s attributes."""
    return is_from(definer(cls, "__getstate__"), "torch.ao")


def is_sharded(cls: type) -> bool:
    return inherits(cls, "torch.distributed", "FullyShardedDataParallel", "FSDPModule")


def parametrized_base(cls: type) -> type | None:
    """Return the module's original class, if `parametrize` generated this one."""
    generated = is_from(vars(cls).get("__getstate__"), "torch.nn.utils.parametrize")
    return cls.__bases__[0] if generated else None


@relies_on_internals(LoadError, "rebuild a parametrized module")
def parametrize(module: Module, names: tuple[str, ...]) -> None:
    torch.nn.utils.parametrize._inject_new_class(module)
    for name in names:
        torch.nn.utils.parametrize._inject_property(module, name)


def is_transformer(cls: type) -> bool:
    return inherits(cls, "transformers", "PreTrainedModel")


def announce_transformer(model: Module) -> None:
    """Register the model's recordable outputs with transformers, as its constructor does."""
    table = getattr(sys.modules["transformers.modeling_utils"], "_CAN_RECORD_REGISTRY", None)
    if table is not None:
        table[str(type(model)) if type(table) is dict else model] = model._can_record_outputs


def reserve_hook_ids(highest: int) -> None:
    handles = torch.utils.hooks.RemovableHandle
    handles.next_id = max(handles.next_id, highest + 1)


def descend(module: Module, path: str = "") -> Iterator[tuple[str, Module]]:
    """Yield each module under every one of its prefixes, which omit the wrappers' steps."""
    wrapped = wrapped_name(type(module))
    yield path, module
    for name, child in children(module):
        yield from descend(child, path if name == wrapped else f"{path}{name}.")
