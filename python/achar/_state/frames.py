"""Finds the user's running frames, and reads and writes their variables."""

import ctypes
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from achar._objects.functions.importability import SCRIPT_NAMES
from achar._state.classify import is_users


def is_users_frame(frame: FrameType) -> bool:
    """Return whether the frame runs the user's code, which includes an unnamed `exec` namespace."""
    if frame.f_code.co_filename.startswith("<frozen"):
        return False
    return "__name__" not in frame.f_globals or is_users(frame.f_globals["__name__"])


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def users_frames(frame: FrameType) -> list[FrameType]:
    """List the user's frames, innermost first, without a launcher that is also named `__main__`."""
    frames = list(filter(is_users_frame, frames_from(frame)))
    mains = [each for each in frames if each.f_globals.get("__name__") == "__main__"]
    return [each for each in frames if each not in mains or each.f_globals is mains[0].f_globals]


def module_name(namespace: Mapping[str, Any]) -> str:
    name = str(namespace.get("__name__", "__main__"))
    return "__main__" if name in SCRIPT_NAMES else name


def is_notebook(namespace: Mapping[str, Any]) -> bool:
    return "__file__" not in namespace or "get_ipython" in namespace


def locals_of(frame: FrameType) -> dict[str, Any]:
    shown = frame.f_locals
    variables = {name: value for name, value in shown.items() if value is not shown}
    _clear_locals_copy(shown)
    return variables


def assign_locals(frame: FrameType, changed: Mapping[Any, Any]) -> None:
    shown = frame.f_locals
    shown.update(changed)
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
    _clear_locals_copy(shown)


def _clear_locals_copy(shown: Any) -> None:
    """Clear the copy of its locals that a frame keeps before Python 3.13. It would pin a batch."""
    # The frame, the caller, this function and getrefcount hold it. More means a `locals()` call.
    if type(shown) is dict and sys.getrefcount(shown) <= 4:
        shown.clear()
