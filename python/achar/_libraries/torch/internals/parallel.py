"""Wraps torch's private names for `DistributedDataParallel` and process groups."""

from datetime import timedelta
from typing import Any

import torch
from torch.nn import Module

from achar._errors import LoadError
from achar._libraries.torch.internals import relies_on_internals

# Lists of the inner module's tensors. Saving them would give each tensor extra names.
DERIVED = ("_module_parameters", "modules_buffers", "named_module_buffers")


def has_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def timeout_of(group: Any) -> timedelta | None:
    """Return the group's timeout, or `None` if its backends do not expose one."""
    backends = (group._get_backend(device) for device in getattr(group, "_device_types", ()))
    timeouts = (getattr(getattr(each, "options", None), "_timeout", None) for each in backends)
    return max(filter(None, timeouts), default=None)


def state_of(wrapper: Module) -> dict[str, Any]:
    return {name: value for name, value in wrapper.__getstate__().items() if name not in DERIVED}


@relies_on_internals(LoadError, "rebuild DistributedDataParallel")
def join(wrapper: Module, state: dict[str, Any]) -> None:
    """Fill a blank DDP wrapper, and attach it to the default process group."""
    inner = state["_modules"]["module"]
    ignored = state["parameters_to_ignore"]
    parameters = [tensor for name, tensor in inner.named_parameters() if name not in ignored]
    state = {**state, "_module_parameters": parameters, "_has_rebuilt_buckets": False}
    if state.get("static_graph"):
        # The new reducer must record the graph again, or it would not average any gradient.
        state["_static_graph_delay_allreduce_enqueued"] = False
    if parameters and (device := parameters[0].device) != state["device"]:
        state.update(device=device, device_type=device.type)
        if state["device_ids"]:
            on_cpu = device.index is None
            state.update(device_ids=None if on_cpu else [device.index], output_device=device.index)
    hooks, state["_comm_hooks"] = state.get("_comm_hooks", ()), []
    wrapper.__setstate__(state)
    for hook, hook_state in hooks:
        wrapper.register_comm_hook(hook_state, hook)
