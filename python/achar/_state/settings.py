"""Reads and restores the process-wide settings that affect floating-point results."""

from achar import _libraries


def numeric_settings() -> dict[str, str]:
    """Return the numeric settings of the imported libraries, as text."""
    hooks = _libraries.imported("settings").values()
    return {name: value for hook in hooks for name, value in hook.numeric_settings().items()}


def restore_settings(saved: dict[str, str]) -> None:
    for hook in _libraries.imported("settings").values():
        hook.restore(saved)


def changes_since(saved: dict[str, str]) -> list[str]:
    now = numeric_settings()
    return [
        f"{name} was {value} and is {now[name]}"
        for name, value in saved.items()
        if now.get(name, value) != value
    ]
