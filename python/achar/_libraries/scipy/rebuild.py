"""Rebuilds SciPy's sparse arrays and matrices. Its C code trusts indexes, so they are checked."""

import re
from typing import Any

import numpy as np
from scipy import sparse

from achar._errors import LoadError

_CLASS = re.compile(r"(bsr|coo|csc|csr|dia|dok|lil)_(array|matrix)")


def sparse_make(name: str, shape: tuple[int, ...], data: Any, *indexes: Any) -> Any:
    """`indexes` are `indices` and `indptr`, or `offsets`, or else coordinates by dimension."""
    if not (match := _CLASS.fullmatch(name)):
        raise LoadError(f"{name!r} is not a sparse class of SciPy")
    are_arrays = all(type(array) is np.ndarray for array in (data, *indexes))
    if not are_arrays or any(index.dtype.kind != "i" for index in indexes):
        raise LoadError(f"a {name} needs an array of data and arrays of integers")
    layout, cls = match[1], getattr(sparse, name)
    try:
        if layout in ("coo", "dok", "lil"):
            listed = getattr(sparse, f"coo_{match[2]}")((data, indexes), shape=shape)
            return listed.asformat(layout)
        # SciPy's C code adds an offset to a size, and must not overflow.
        if layout == "dia" and (np.abs(indexes[0].astype(float)) > max(*shape, 1 << 30)).any():
            raise ValueError("an offset is far outside the matrix")
        matrix = cls((data, *indexes), shape=shape)
        if layout != "dia":
            # SciPy's own check looks at the pointers only if the last of them is positive.
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("indptr decreases")
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise LoadError(f"a {name} is malformed: {error}") from None
    return matrix
