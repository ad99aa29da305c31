"""Removes the steps that wrappers add to `state_dict` names."""

from collections.abc import Mapping
from typing import Any

from torch.jit import ScriptModule
from torch.nn import Module

from achar._errors import SaveError
from achar._libraries.torch.internals.modules import METADATA, WRAPPERS, has_own_state, wrapped_name
from achar._objects.attributes import definer

# Only a wrapper has a child with one of these names. Users name their own children `module` too.
_RESERVED_STEPS = frozenset(WRAPPERS.values()) - {"module"}


def unwrapped_state_dict(source: Module | Mapping[str, Any]) -> dict[str, Any]:
    """Return a module's `state_dict`, or a copy of a mapping, with no wrapper in any name.

    A mapping does not say whether `module.` is a wrapper's. As in `achar convert --unwrap`, it is
    removed only if it begins every key and `_metadata` shows no other child beside it.
    """
    if isinstance(source, Module):
        state = source.state_dict()
        names = [without_reserved_steps(unwrapped_name(source, key)) for key in state]
    else:
        state = source
        names = _unwrapped_keys(source)
    unwrapped: dict[str, Any] = {}
    for name, (key, value) in zip(names, state.items(), strict=True):
        if name in unwrapped:
            raise SaveError(f"without its wrapper's prefix, {key!r} is a second {name!r}")
        unwrapped[name] = value
    return unwrapped


def is_customized(module: Module) -> bool:
    """Tell whether its part of a `state_dict` may be other than its parameters and buffers."""
    cls = type(module)
    is_overridden = definer(cls, "state_dict") not in (Module, ScriptModule)
    return is_overridden or has_own_state(cls) or bool(module._state_dict_hooks)


def unwrapped_name(root: Module, key: str) -> str:
    """Return a key of `root.state_dict()` without the steps that lead into wrappers."""
    kept = []
    module: Module | None = root
    for step in key.split("."):
        # checkpoint_wrapper has already removed its own step from the key.
        while module is not None and (inner := wrapped_name(type(module))):
            if step in module._modules or step in module._parameters or step in module._buffers:
                break
            module = module._modules.get(inner)
        if module is None or step != wrapped_name(type(module)):
            kept.append(step)
        if module is not None:
            module = module._modules[step] if step in module._modules else None  # noqa: SIM401
    return ".".join(kept)


def without_reserved_steps(key: str) -> str:
    return ".".join(step for step in key.split(".") if step not in _RESERVED_STEPS)


def _unwrapped_keys(state: Mapping[Any, Any]) -> list[Any]:
    names = [without_reserved_steps(key) or key if isinstance(key, str) else key for key in state]
    modules = [f"{m}." for m in map(without_reserved_steps, getattr(state, METADATA, ())) if m]
    if all(isinstance(name, str) and name.startswith("module.") for name in (*names, *modules)):
        return [name.removeprefix("module.") for name in names]
    return names
