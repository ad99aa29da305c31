"""Lets multiprocessing's own pickler carry what a load rebuilt by value.

That pickler sends functions and classes by name, and no name leads to a rebuilt one.
"""

import weakref
from functools import cache
from typing import Any

_rebuilt: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def forward(obj: object) -> None:
    """Has multiprocessing send `obj`, a rebuilt function, class, module or wrapper, by value."""
    _extend_multiprocessing()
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

    ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign, assignment]


def _reduce(pickler: Any, obj: object) -> Any:
    import pickle

    from achar.pickle import dumps

    return pickle.loads, (dumps(obj),)
