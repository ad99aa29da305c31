"""Reads the settings of NumPy that bear on a cached call."""

from typing import Any

import numpy as np

SEEDERS = ((np.random, "seed"), (np.random, "set_state"))


def modes() -> dict[str, Any]:
    return {kind: action for kind, action in np.geterr().items() if action in ("raise", "call")}


def formats() -> dict[str, Any]:
    return dict(np.get_printoptions())
