"""Makes pickles that enable achar in each process of a cluster that loads them.

So results are pickled by achar too, even by workers that join later, and it does not matter whether
the cluster was started before `enable()` or after.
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
    """Return a pickle of `obj` that calls `first` before it loads anything."""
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
