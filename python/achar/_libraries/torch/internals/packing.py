"""The C++ objects in which quantized recurrent layers keep their weights, even in a `state_dict`.

torch does not check the state that it builds one from. So a file's state is built only once it has
been seen to have the form of a live object's.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from achar._errors import LoadError

PICKLED_NAME = "torch.ScriptObject"


class Unbuilt(NamedTuple):
    """Stands for the object with this state."""

    state: Any


class PackedForm(NamedTuple):
    """All that such an object's state holds, but for the values of its tensors."""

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
