"""Makes Ray pickle its tasks, actors and objects with achar."""

from typing import Any

from achar.integrations._cluster import dumps_calling
from achar.integrations._extras import require

__all__ = ["disable", "enable"]

_rays_dumps: Any = None


def enable() -> None:
    """Pickle with achar in this process, and in the workers of its job."""
    global _rays_dumps
    pickling = require("ray.cloudpickle", "ray")
    if pickling.dumps is not _dumps:
        _rays_dumps, pickling.dumps = pickling.dumps, _dumps


def disable() -> None:
    """Go back to Ray's pickler in this process."""
    pickling = require("ray.cloudpickle", "ray")
    if pickling.dumps is _dumps:
        pickling.dumps = _rays_dumps


def _enable_in_worker() -> None:
    import ray

    if ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE:
        enable()


def _dumps(obj: object, protocol: int | None = None, buffer_callback: Any = None) -> bytes:
    from ray.cloudpickle import CloudPickler

    # Keep the reducers that Ray (for reference counting) and the user added to cloudpickle's.
    added = {
        cls: reducer
        for cls, reducer in CloudPickler.dispatch.maps[0].items()
        if getattr(reducer, "__module__", None) != CloudPickler.__module__
    }
    return dumps_calling(_enable_in_worker, obj, protocol, buffer_callback, added)
