"""Reads the settings of scikit-learn that bear on a cached call."""

from typing import Any

import sklearn

_DEFAULTS = {
    "array_api_dispatch": False,
    "assume_finite": False,
    "enable_metadata_routing": False,
    "transform_output": "default",
}


def modes() -> dict[str, Any]:
    now = sklearn.get_config()
    return {name: now[name] for name, usual in _DEFAULTS.items() if now.get(name, usual) != usual}


def formats() -> dict[str, Any]:
    return sklearn.get_config()
