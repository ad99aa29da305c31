"""Applies a load's `device=` to what has no data in the file, and makes streams and events."""

from typing import Any

import torch

from achar._arrays.materialize import Placement
from achar._errors import LoadError
from achar._objects import load_context


def moved(saved: str) -> torch.device:
    """Return where `device=` sends something that was saved on `saved`. It may not exist here."""
    return torch.device(_placement_for(saved).wanted(saved))


def placed(saved: str) -> torch.device:
    """Like `moved`, but raise a `LoadError` if this machine lacks the device."""
    return _placement_for(saved)(saved)


def _placement_for(saved: str) -> Placement:
    if type(saved) is not str:
        raise LoadError("a device has no name")
    context = load_context.current()
    return Placement(context.device, {*context.accelerators, saved} - {"cpu", "meta"})


def device_stream(device: str, is_generic: bool, priority: int, is_default: bool) -> Any:
    """Return a new stream, or the default one. `is_generic` asks for a plain `torch.Stream`."""
    place = placed(device)
    home = _home_of(place, is_generic)
    stream = home.Stream(place, priority=priority)
    if not is_default:
        return stream
    return home.Stream(
        stream_id=0, device_index=stream.device_index, device_type=stream.device_type
    )


def device_event(device: str, is_generic: bool) -> Any:
    """Return an event that has not been recorded. It can time, since torch hides which ones do."""
    place = moved(device)
    if (home := _home_of(place, is_generic)) is torch:
        return torch.Event(place.type, enable_timing=True)
    return home.Event(enable_timing=True)


def _home_of(device: torch.device, is_generic: bool) -> Any:
    return (
        torch if is_generic or device.type not in ("cuda", "xpu") else getattr(torch, device.type)
    )
