"""Imports the library that an integration needs."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or raise an error that names the extra which installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this integration needs {error.name}: install achar with its extra, 'achar[{extra}]'",
            name=error.name,
        ) from error
