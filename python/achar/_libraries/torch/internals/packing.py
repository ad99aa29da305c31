"""Handles the C++ objects that hold a quantized RNN's packed weights, even in a `state_dict`.

torch does not validate the state that it builds one from. So an object is built from a file's state
only after that state is found to have the same structure as a live object's.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from achar._errors import LoadError

PICKLED_NAME = "torch.ScriptObject"


class Unbuilt(NamedTuple):
    """A placeholder that holds the state of a packed object that has not been built yet."""

    state: Any


class PackedForm(NamedTuple):
    """The structure of a packed object's state: everything but the values of its tensors."""

    parts: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"packed {[part[1] for part in self.parts if type(part) is tuple]}"


def is_packed(value: object) -> bool:
    return isinstance(value, torch.ScriptObject | Unbuilt)


def form_of(value: Any) -> PackedForm:
    return PackedForm(tuple(_parts(value)))


def _parts(value: Any) -> list[Any]:
    if is_packed(value):
        return ["object", *_parts(value.state if type(value) is Unbuilt else value.__getstate__())]
    if type(value) in (list, tuple):
        return [type(value), len(value), *(part for item in value for part in _parts(item))]
    return [(value.dtype, tuple(value.shape)) if isinstance(value, Tensor) else _atom(value)]


def _atom(value: Any) -> Any:
    return value if type(value) in (str, int, float, bool) else type(value)


def build(value: Any) -> Any:
    if type(value) is not Unbuilt:
        return type(value)(map(build, value)) if type(value) in (list, tuple) else value
    built = torch.ScriptObject.__new__(torch.ScriptObject)
    try:
        built.__setstate__(build(value.state))
    except RuntimeError as error:
        raise LoadError(f"torch cannot pack these weights: {error}") from error
    return built
