"""Pickles that switch a cluster's processes over to achar as they reach them.

So results come back the way that tasks went, also from workers that join later, and it does not
matter whether the cluster was started before `enable()` or after.
"""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from achar.pickle import Pickler


def dumps_calling(
    first: Callable[[], None] | None,
    obj: object,
    protocol: int | None,
    buffer_callback: Callable[[pickle.PickleBuffer], object] | None,
    reducers: Mapping[type, Callable[[Any], Any]] | None = None,
) -> bytes:
    """`obj` as a pickle whose loading starts with a call of `first`."""
    stream = io.BytesIO()
    if first:
        stream.write(pickle.PROTO + b"\x02")
        stream.write(pickle.GLOBAL + f"{first.__module__}\n{first.__name__}\n".encode())
        stream.write(pickle.EMPTY_TUPLE + pickle.REDUCE + pickle.POP)
    pickler = Pickler(stream, protocol, buffer_callback)
    if reducers:
        pickler.dispatch_table = {**pickler.dispatch_table, **reducers}
    pickler.dump(obj)
    return stream.getvalue()
