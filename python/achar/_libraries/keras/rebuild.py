"""Rebuilds the objects of Keras."""

from typing import Any

from achar._errors import LoadError
from achar._objects.attributes import set_attributes


def keras_blank(cls: type, backend: str) -> Any:
    import keras

    if backend != keras.backend.backend():
        raise LoadError(
            f"this {cls.__name__} was saved on Keras's {backend} backend, and this process uses "
            f"{keras.backend.backend()}. Set KERAS_BACKEND={backend}."
        )
    return object.__new__(cls)


def keras_fill(obj: object, state: tuple[Any, dict[str, Any]]) -> None:
    """Set the attributes. The first item of `state` only gives the weights their names."""
    set_attributes(obj, state[1])
