"""`state_dict` names without the steps that wrappers add."""

from collections.abc import Mapping
from typing import Any

from torch.nn import Module

from achar._errors import SaveError
from achar._libraries.torch.internals.modules import wrapped_name

_COMPILED = "_orig_mod"


def unwrapped_state_dict(source: Module | Mapping[str, Any]) -> dict[str, Any]:
    """The `state_dict` of a module, or a copy of a mapping, with no wrapper in any name.

    A mapping does not say which `module` is a wrapper's. There the name counts as one only if it
    begins every key and the `_metadata` of a `state_dict` shows no other child beside it.
    """
    if isinstance(source, Module):
        state = source.state_dict()
        names = [unwrapped_name(source, key) for key in state]
    else:
        state = source
        names = _unwrapped_keys(source)
    unwrapped: dict[str, Any] = {}
    for name, (key, value) in zip(names, state.items(), strict=True):
        if name in unwrapped:
            raise SaveError(f"without its wrapper's prefix, {key!r} is a second {name!r}")
        unwrapped[name] = value
    return unwrapped


def unwrapped_name(root: Module, key: str) -> str:
    """`key` of the `state_dict` of `root`, without the steps that lead into wrappers."""
    kept = []
    module: Module | None = root
    for step in key.split("."):
        # Some wrappers take their own step out of the names.
        while module is not None and (inner := wrapped_name(type(module))):
            if step in module._modules or step in module._parameters or step in module._buffers:
                break
            module = module._modules.get(inner)
        if module is None or step != wrapped_name(type(module)):
            kept.append(step)
        if module is not None:
            module = module._modules[step] if step in module._modules else None  # noqa: SIM401
    return ".".join(kept)


def without_compiled(key: str) -> str:
    return ".".join(step for step in key.split(".") if step != _COMPILED) or key


def _unwrapped_keys(state: Mapping[Any, Any]) -> list[Any]:
    if not all(isinstance(key, str) for key in state):
        return [without_compiled(key) if isinstance(key, str) else key for key in state]
    names = [without_compiled(key) for key in state]
    modules = [without_compiled(key) for key in getattr(state, "_metadata", ())]
    modules = [name for name in modules if name not in ("", _COMPILED, "module")]
    if names and all(name.startswith("module.") for name in names + modules):
        return [name.removeprefix("module.") for name in names]
    return names
