"""Makes pickles that a function of ours loads, in whichever process of a cluster receives them.

That function enables achar there. So results are pickled by achar too, even by workers that join
later, and it does not matter whether the cluster was started before `enable()` or after.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any

from achar._native.walk import Walker
from achar._objects.walk.session import Session


class _Envelope:
    def __init__(self, load: Callable[..., Any], *arguments: object) -> None:
        self.call = load, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def dumps_for(
    load: Callable[[bytes, list[Any]], Any],
    obj: object,
    session: Session,
    protocol: int | None,
    buffer_callback: Callable[[pickle.PickleBuffer], object] | None,
    in_band: object = None,
) -> bytes:
    """Return a pickle that loads as `load(stream, buffers)`, where those two hold `obj`.

    `in_band` is a part of `obj` whose arrays stay in the stream, and so arrive writable.
    """
    buffers: list[pickle.PickleBuffer] = []
    is_in_band, session.root = True, obj

    def keeps(buffer: pickle.PickleBuffer) -> bool:
        if not is_in_band:
            buffers.append(buffer)
        return is_in_band

    walker = Walker(session, 5, None, keeps)
    stream = b"" if in_band is None else walker.dump(in_band)
    is_in_band = buffer_callback is None
    stream += walker.dump(obj)
    return pickle.dumps(_Envelope(load, stream, buffers), protocol, buffer_callback=buffer_callback)


def loads(stream: bytes, buffers: list[Any]) -> Any:
    """Load what `dumps_for` has given to its `load`."""
    file = io.BytesIO(stream)
    unpickler = pickle.Unpickler(file, buffers=buffers)
    first = unpickler.load()
    return unpickler.load() if file.tell() < len(stream) else first
