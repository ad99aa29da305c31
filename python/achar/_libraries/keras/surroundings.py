"""Reads the settings of Keras that bear on a cached call."""

from typing import Any

import keras

_DEFAULTS = ("float32", "channels_last", 1e-7)


def modes() -> dict[str, Any]:
    config = keras.config
    now = {
        "floatx": config.floatx(),
        "dtype_policy": config.dtype_policy().name,
        "image_data_format": config.image_data_format(),
        "epsilon": config.epsilon(),
    }
    return {name: value for name, value in now.items() if value not in _DEFAULTS}
