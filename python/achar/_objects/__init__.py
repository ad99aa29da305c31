"""Saves and rebuilds each kind of Python object.

A module of reducers offers `reducer_for(cls) -> Reducer | None`. A reducer takes the object and the
`Session`. It returns a `Recipe`, a `Global`, a `View`, whatever `__reduce__` may return, or
`NotImplemented` to decline. If all decline, the object's own `__reduce_ex__` is used. A class
without reducers costs no Python call per instance.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

Reducer = Callable[[Any, "Session"], Any]

ADVICE = (
    'Pass it as external={"name": it} to both save and load, leave it out in its owner\'s '
    "__getstate__, or teach achar its type with achar.register."
)
