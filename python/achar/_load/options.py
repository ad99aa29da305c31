"""Declares the options of `load`, for the functions that pass them on."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict


class RestoreOptions(TypedDict, total=False):
    trust: bool | Iterable[Any]
    code: Literal["auto", "current", "saved"]
    external: Mapping[str, Any] | None
    mmap: bool
    device: Any
    rename: Mapping[str, str] | None
    progress: bool


class LoadOptions(RestoreOptions, total=False):
    missing: Literal["error", "placeholder"]
