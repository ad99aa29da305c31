"""Validates and normalizes the arguments of a `Run`."""

import operator
import os
from collections.abc import Iterable
from pathlib import Path
from types import EllipsisType
from typing import Any, NamedTuple

from achar._checkpoints import Checkpoints
from achar._io import files
from achar._save.api import checked_compress
from achar._save.manifest import checked_metadata
from achar._state.restore import OnChange
from achar._trust.trust import trusted_names

_SAVE_OPTIONS = ("durable", "compress", "metadata", "progress")


class Options(NamedTuple):
    folder: str
    every_steps: int | None
    every_seconds: float | None
    keep: int | EllipsisType | None
    resume: str
    on_change: OnChange
    include: list[str] | None
    exclude: list[str]
    rewind_files: dict[str, Path]
    trust: frozenset[str] | None
    """The trusted names; `None` trusts everything."""
    background: bool
    save_options: dict[str, Any]
    incremental: bool = False

    @classmethod
    def checked(cls, folder: Any, **given: Any) -> "Options":
        Checkpoints(folder, keep=given["keep"])
        steps, seconds = given["every_steps"], given["every_seconds"]
        if steps is not None and operator.index(steps) < 1:
            raise ValueError(f"every_steps must be at least 1, or None, not {steps}")
        if seconds is not None and not seconds >= 0:
            raise ValueError(f"every_seconds must be at least 0, or None, not {seconds}")
        _check_choice("resume", given["resume"], ("auto", "never", "must"))
        _check_choice("on_change", given["on_change"], ("error", "current", "saved"))
        save_options = dict(given["save_options"] or {})
        for name in save_options:
            _check_choice("a key of save_options", name, _SAVE_OPTIONS)
        checked_metadata(save_options.get("metadata"))
        checked_compress(save_options.get("compress"))
        paths = _listed(given["rewind_files"])
        given |= {
            "include": None if given["include"] is None else _listed(given["include"]),
            "exclude": _listed(given["exclude"]),
            "rewind_files": {path: Path(os.path.expanduser(path)).absolute() for path in paths},
            "trust": None if given["trust"] is True else trusted_names(given["trust"]),
            "save_options": save_options,
        }
        return cls(files.location_of(files.absolute(folder)) or "", **given)


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _listed(names: Iterable[Any] | os.PathLike[str]) -> list[str]:
    return list(map(os.fsdecode, [names] if isinstance(names, str | os.PathLike) else names))
