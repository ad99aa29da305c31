"""Makes pickles that a function of ours loads, in whichever process of a cluster receives them.

That function enables achar there. So results are pickled by achar too, even by workers that join
later, and it does not matter whether the cluster was started before `enable()` or after.
"""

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
) -> bytes:
    """Return a pickle that loads as `load(stream, buffers)`, where those two hold `obj`."""
    buffers: list[pickle.PickleBuffer] = []
    session.root = obj
    stream = Walker(session, 5, None, buffers.append if buffer_callback else None).dump(obj)
    return pickle.dumps(_Envelope(load, stream, buffers), protocol, buffer_callback=buffer_callback)
