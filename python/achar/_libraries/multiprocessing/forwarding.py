"""Lets multiprocessing's own pickler send the objects that a load rebuilt by value.

That pickler sends functions and classes by name, and a rebuilt one cannot be imported by name.
"""

import io
import pickle
import weakref
from functools import cache
from typing import Any

_rebuilt: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def forward(obj: object) -> None:
    """Has multiprocessing send `obj`, a rebuilt function, class, module or wrapper, by value."""
    _extend_multiprocessing()
    if type(obj).__weakrefoffset__:
        _rebuilt[id(obj)] = obj


@cache
def _extend_multiprocessing() -> None:
    from multiprocessing.reduction import ForkingPickler

    # Functions and classes never reach a dispatch table, so ForkingPickler.register cannot help.
    earlier = getattr(ForkingPickler, "reducer_override", None)

    def reducer_override(pickler: Any, obj: object) -> Any:
        if id(obj) in _rebuilt:
            return _reduce(pickler, obj)
        return earlier(pickler, obj) if earlier else NotImplemented

    ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign]


def _reduce(pickler: Any, obj: object) -> Any:
    # One inner pickler serves a whole message, so its functions still share cells and globals.
    if "_achar_sender" not in vars(pickler):
        pickler._achar_sender = _Sender(pickler.dispatch_table)
    return pickler._achar_sender.reduce(obj)


class _Sender:
    def __init__(self, dispatch_table: Any) -> None:
        from achar.pickle import Pickler

        self._stream = io.BytesIO()
        self._pickler = Pickler(self._stream)
        self._pickler.dispatch_table = dispatch_table

    def reduce(self, obj: object) -> Any:
        _rewind(self._stream, b"")
        self._pickler.dump(obj)
        return _Receiver.load, (self, self._stream.getvalue())

    def __reduce__(self) -> Any:
        return _Receiver, ()


class _Receiver:
    def __init__(self) -> None:
        self._stream = io.BytesIO()
        self._unpickler = pickle.Unpickler(self._stream)

    def load(self, data: bytes) -> Any:
        _rewind(self._stream, data)
        return self._unpickler.load()


def _rewind(stream: io.BytesIO, data: bytes) -> None:
    stream.seek(0)
    stream.truncate()
    stream.write(data)
    stream.seek(0)
