"""Reduces an accelerator's streams and events, which come back new, as locks do."""

from typing import TYPE_CHECKING, Any

import torch

from achar._native.walk import Global, Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_EVENT = Global("achar._rebuild", "device_event")
_STREAM = Global("achar._rebuild", "device_stream")

# torch's own classes, and the device that each is for. An external stream or a subclass is refused.
_FAMILIES = {"torch": None, "torch.cuda.streams": "cuda", "torch.xpu.streams": "xpu"}


def reducer_for(cls: type) -> "Reducer | None":
    reducers = {"Stream": _reduce_stream, "Event": _reduce_event}
    return reducers.get(cls.__name__) if cls.__module__ in _FAMILIES else None


def _reduce_stream(stream: Any, session: "Session") -> Recipe:
    device = stream.device.type if session.is_fingerprint else str(stream.device)
    priority, is_default = getattr(stream, "priority", 0), stream.stream_id == 0
    return Recipe(_STREAM, (device, type(stream) is torch.Stream, priority, is_default))


def _reduce_event(event: Any, session: "Session") -> Recipe:
    # An event belongs to no one device until it is recorded.
    device = _FAMILIES[type(event).__module__] or event.device.type
    return Recipe(_EVENT, (device, type(event) is torch.Event))
