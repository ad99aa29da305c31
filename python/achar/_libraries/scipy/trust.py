"""The trust gate's rules for SciPy's sparse arrays and matrices. `sparse_make` builds them all."""

from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from achar._libraries.scipy import rebuild
from achar._trust.rule import NONE, Rule, expect, is_sizes

if TYPE_CHECKING:
    from achar._trust.gate import Gate

_LAYOUTS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
# The claims that indices are sorted are dropped, since SciPy's C code relies on them.
_INTERNALS = frozenset(
    {
        *("_shape", "dtype", "format", "maxprint"),
        *("_dict", "col", "coords", "data", "indices", "indptr", "offsets", "row", "rows"),
        *("_has_canonical_format", "_has_sorted_indices", "has_canonical_format"),
    }
)


def _make(gate: "Gate", function: Any, name: Any, shape: Any, data: Any, *indexes: Any) -> Any:
    expect(type(name) is str and is_sizes(shape))
    expect(all(type(array) is np.ndarray for array in (data, *indexes)))
    gate.check_made(data)
    if name.startswith("lil"):  # Each row is two lists, however few the values are.
        gate.budget.spend(shape[0] // 16)
    # SciPy sorts and sums in place, which must not change another array that serves as an index.
    return function(name, shape, data, *(index.copy() for index in indexes))


def _blank(gate: "Gate", cls: Any, items: Any = None) -> Any:
    matrix = cls.__new__(cls)
    matrix._dict = items  # The DOK format of older releases has none in its state.
    return matrix


def _state(gate: "Gate", matrix: Any, state: Any) -> Any:
    expect(type(state) is dict)
    gate.budget.admit_keys(state)
    state = {"_dict": vars(matrix).get("_dict"), **state}
    added = {name: value for name, value in state.items() if name not in _INTERNALS}
    gate.check_attributes(matrix, added)
    expect(not any(hasattr(type(matrix), name) for name in added), "an attribute of its class")
    gate.budget.weigh(state[name] for name in _INTERNALS & state.keys())
    name, arrays = type(matrix).__name__, _arrays(matrix.format, state)
    made = _make(gate, rebuild.sparse_make, name, state["_shape"], *arrays)
    made.maxprint = state.get("maxprint", made.maxprint)
    matrix.__dict__ = added | vars(made)
    return matrix


def _arrays(layout: str, state: dict[str, Any]) -> tuple[Any, ...]:
    if layout == "coo":
        return state["data"], *(state.get("coords") or (state["row"], state["col"]))
    if layout == "dia":
        return state["data"], state["offsets"]
    if layout not in ("dok", "lil"):
        return state["data"], state["indices"], state["indptr"]
    expect(isinstance(dtype := state["dtype"], np.dtype) and dtype.kind in "biufc")
    if layout == "dok":
        expect(type(items := state["_dict"]) is dict)
        coords = np.array(list(items), np.int64).reshape(len(items), len(state["_shape"]))
        return np.array(list(items.values()), dtype), *coords.T
    counts = list(map(len, state["rows"]))
    expect(counts == list(map(len, state["data"])), "rows that do not fit their values")
    columns = np.fromiter(chain(*state["rows"]), np.int64)
    return np.fromiter(chain(*state["data"]), dtype), np.arange(len(counts)).repeat(counts), columns


REBUILDERS = {"sparse_make": Rule(_make)}

_SPARSE = Rule(new=_blank, build=_state, weighed=NONE)
RULES: dict[str, dict[str, Rule]] = {
    # The modules had no underscore before SciPy 1.8.
    f"scipy.sparse.{mark}{layout}": {f"{layout}_{kind}": _SPARSE for kind in ("array", "matrix")}
    for layout in _LAYOUTS
    for mark in ("_", "")
}
