"""Makes joblib's worker processes pickle with achar."""

from typing import Any

from achar.integrations._extras import require

__all__ = ["disable", "enable"]

_OURS = "achar.pickle"
_previous: str | None = None


def enable() -> None:
    """Have `joblib.Parallel` send tasks and results with achar. Workers switch by themselves."""
    global _previous
    if (current := _loky().get_loky_pickler_name()) != _OURS:
        _previous = current
        _loky().set_loky_pickler(_OURS)


def disable() -> None:
    """Go back to the pickler that joblib had before `enable()`."""
    if _loky().get_loky_pickler_name() == _OURS:
        _loky().set_loky_pickler(_previous)


def _loky() -> Any:
    return require("joblib.externals.loky.backend.reduction", "joblib")
