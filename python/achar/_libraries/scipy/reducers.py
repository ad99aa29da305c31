"""Reduces SciPy's sparse arrays and matrices."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from achar._native.walk import Global, Named, Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_MAKE = Global("achar._rebuild", "sparse_make")

_INTERNALS = frozenset(
    {
        *("_shape", "dtype", "maxprint"),
        *("_dict", "coords", "data", "indices", "indptr", "offsets", "rows"),
        *("_has_canonical_format", "_has_sorted_indices", "has_canonical_format"),
    }
)


def reducer_for(cls: type) -> "Reducer | None":
    sparse = sys.modules.get("scipy.sparse")
    return _reduce if sparse and issubclass(cls, (sparse.sparray, sparse.spmatrix)) else None


def _reduce(matrix: Any, session: "Session") -> Any:
    cls = type(matrix)
    added = {name: value for name, value in vars(matrix).items() if name not in _INTERNALS}
    if session.is_fingerprint:
        return Recipe(cls, (Named(None, _contents(matrix)),), added or None)
    is_scipys = getattr(sys.modules["scipy.sparse"], cls.__name__, None) is cls
    if session.is_pickle or added or not is_scipys:
        return NotImplemented
    arrays = (Named(name, array) for name, array in _arrays(matrix).items())
    return Recipe(_MAKE, (cls.__name__, tuple(map(int, matrix.shape)), *arrays))


def _arrays(matrix: Any) -> dict[str, Any]:
    if matrix.format in ("bsr", "csc", "csr"):
        return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    if matrix.format == "dia":
        return {"data": matrix.data, "offsets": matrix.offsets}
    listed = matrix.tocoo()
    names = ("row", "col") if listed.ndim == 2 else (f"coords.{i}" for i in range(listed.ndim))
    return {"data": listed.data, **dict(zip(names, listed.coords, strict=True))}


def _contents(matrix: Any) -> dict[str, Any]:
    """Return the contents in canonical form: using a matrix may sort it and sum its duplicates."""
    listed = matrix.tocoo(copy=True)
    listed.has_canonical_format = False
    listed.sum_duplicates()
    return {
        "shape": tuple(map(int, matrix.shape)),
        "blocksize": getattr(matrix, "blocksize", None),
        "coords": np.array(listed.coords, np.int64),
        "data": listed.data,
    }
