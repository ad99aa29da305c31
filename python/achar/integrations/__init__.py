"""Adapters for other libraries. Each imports its library only when used."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from achar.integrations import (
        dask,
        datasets,
        dcp,
        futures,
        joblib,
        lightning,
        ray,
        transformers,
    )

__all__ = ["dask", "datasets", "dcp", "futures", "joblib", "lightning", "ray", "transformers"]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
