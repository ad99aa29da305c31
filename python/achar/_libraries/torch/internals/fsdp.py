"""Saves and restores what `fully_shard` keeps between steps, besides the sharded parameters."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from achar._errors import LoadError, SaveError
from achar._libraries.torch.internals import inherits, relies_on_internals
from achar._libraries.torch.internals.tensors import plain_alias

_HOOK_HANDLES = (
    "_module_to_pre_save_state_dict_hook_handle",
    "_module_to_pre_load_state_dict_hook_handle",
)


def is_fully_sharded(cls: type) -> bool:
    return inherits(cls, "torch.distributed.fsdp", "FSDPModule")


def _groups_of(state: Any) -> list[Any]:
    if hasattr(state, "_fsdp_param_groups"):
        return list(state._fsdp_param_groups)
    return [state._fsdp_param_group] if state._fsdp_param_group else []


def _states_under(module: Any) -> list[Any]:
    """List the FSDP states under a root, and none for a non-root, so ranks gather in one order."""
    inner = (each._get_fsdp_state() for each in module.modules() if is_fully_sharded(type(each)))
    return [] if module._get_fsdp_state()._is_root is False else list(dict.fromkeys(inner))


@contextmanager
def showing_shards() -> Iterator[None]:
    """Temporarily give each module its sharded parameters, and hide its first pass's hooks.

    Nothing is really resharded, since the script could notice that.
    """
    with ExitStack() as undo:
        if "torch.distributed.fsdp" in sys.modules:
            _show_shards(undo)
        yield


@relies_on_internals(SaveError, "look into fully_shard")
def _show_shards(undo: ExitStack) -> None:
    modules = list(sys.modules["torch.distributed._composable_state"]._module_state_mapping)
    for module in (each for each in modules if is_fully_sharded(type(each))):
        for group in _groups_of(module._get_fsdp_state()):
            for each in () if group.is_sharded else group.fsdp_params:
                shown = getattr(each._module_info.module, each._module_info.param_name)
                undo.callback(each._setattr_on_modules, shown)
                each._setattr_on_modules(each.sharded_param)
            for handle in (h for name in _HOOK_HANDLES for h in getattr(group, name).values()):
                table = handle.hooks_dict_ref()
                undo.callback(_refill, table, dict(table))
                table.pop(handle.id, None)


def _refill(table: dict[int, Any], items: dict[int, Any]) -> None:
    table.clear()
    table.update(items)


@relies_on_internals(SaveError, "follow fully_shard")
def progress_of(module: Any) -> tuple[Any, ...]:
    """Return the FSDP state of a root module, as plain data and tensors."""
    if not (states := _states_under(module)):
        return ()
    groups = [_progress_of_group(group) for state in states for group in _groups_of(state)]
    return bool(states[0]._is_root), states[0]._state_ctx.is_last_backward, groups


def _progress_of_group(group: Any) -> dict[str, Any]:
    gathered = [getattr(each, "_unsharded_param", None) for each in group.fsdp_params]
    if group.is_unsharded and not all(map(_is_current, group.fsdp_params)):
        raise SaveError(
            "its parameters have changed since a forward pass left a copy of them unsharded, and "
            "the next would compute with that stale copy. Call reshard() after that pass"
        )
    is_used = all(each is not None for each in gathered)
    return {
        "settings": {name: value for name, value in vars(group).items() if _is_set(name, value)},
        "state": group._sharded_state.name if is_used else None,
        "gradients": [None if each is None else each.grad for each in gathered],
        "sums": [each.unsharded_accumulated_grad for each in group.fsdp_params],
        "unreplicated": group._partial_reduce_output,
    }


def _is_set(name: str, value: Any) -> bool:
    """Return whether an attribute is a setting, as made by `set_requires_gradient_sync`."""
    return not name.startswith("_") and type(value) in (bool, int, float)


def _is_current(parameter: Any) -> bool:
    own, whole = parameter._sharded_local_tensor, parameter._unsharded_param
    whole = plain_alias(getattr(whole, "_local_tensor", whole))
    if not own.numel():
        return True
    axis, rank = parameter.fsdp_placement.dim, getattr(parameter.mesh_info, "shard_mesh_rank", 0)
    start = rank * parameter.padded_sharded_param_size[axis]
    copy = whole.narrow(axis, start, own.size(axis))
    return torch.allclose(own.detach().to(copy), copy, rtol=0, atol=0, equal_nan=True)


@relies_on_internals(LoadError, "resume fully_shard")
def begin(module: Any, progress: tuple[Any, ...]) -> None:
    """Run the lazy initialization of the first forward pass, before the model is restored."""
    for state in _states_under(module) if progress else ():
        for group in _groups_of(state):
            group._to_sharded()
    if progress and progress[0]:
        module._get_fsdp_state()._lazy_init()


@relies_on_internals(LoadError, "resume fully_shard")
def advance(module: Any, progress: tuple[Any, ...]) -> None:
    """Restore the FSDP state, after the shards. All the module's ranks must call this."""
    if not progress or not (states := _states_under(module)):
        return
    _, states[0]._state_ctx.is_last_backward, saved = progress
    groups = [group for state in states for group in _groups_of(state)]
    if [len(each["sums"]) for each in saved] != [len(group.fsdp_params) for group in groups]:
        raise LoadError("fully_shard was applied to other modules when the checkpoint was saved")
    for group, each in zip(groups, saved, strict=True):
        vars(group).update(item for item in each["settings"].items() if _is_set(*item))
        group._partial_reduce_output = each["unreplicated"]
        if each["state"] is None:
            continue
        # Gathering creates the unsharded parameters, which hold the gradients not yet reduced.
        group.unshard()
        group.wait_for_unshard()
        for at, parameter in enumerate(group.fsdp_params):
            parameter._unsharded_param.grad = each["gradients"][at]
            parameter.unsharded_accumulated_grad = each["sums"][at]
        if each["state"] == "SHARDED":
            group._to_sharded()
        elif each["state"] == "SHARDED_POST_FORWARD":
            group._to_sharded_post_forward()
