"""The trust gate's rules for the `frame_` rebuild functions, and for pandas' own pickles.

pandas' unpickling checks nothing, and its C code trusts placements, codes and masks. So the parts
go to the same rebuild functions, whose results replace the blank objects.
"""

import datetime
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from pandas._libs.tslibs.timestamps import _unpickle_timestamp
from pandas.api.extensions import ExtensionArray

from achar._libraries.pandas import rebuild
from achar._trust.rule import NONE, VALUE, Rule, blank, expect, shaped

if TYPE_CHECKING:
    from achar._trust.gate import Gate

_Check = Callable[["Gate", Any], object]


def _checking(*checks: _Check) -> Rule:
    """Make a rule with one check for each argument."""

    def call(gate: "Gate", function: Any, *args: Any) -> Any:
        expect(len(args) == len(checks))
        expect(all(check(gate, arg) for check, arg in zip(checks, args, strict=True)))
        return function(*args)

    return Rule(call, weighed=NONE)


def _of(*kinds: Any) -> _Check:
    return lambda gate, value: isinstance(value, kinds)


def _list_of(check: _Check) -> _Check:
    def is_list(gate: "Gate", items: Any) -> bool:
        gate.budget.spend(len(items) if type(items) is list else 0)
        return type(items) is list and all(check(gate, item) for item in items)

    return is_list


def _array_of(kinds: str) -> _Check:
    return lambda gate, value: (
        type(value) is np.ndarray and value.dtype.kind in kinds and _is_column(gate, value)
    )


def _is_label(gate: "Gate", value: Any) -> bool:
    """Charge for a value that pandas will hash or print."""
    gate.budget.weigh((value,))
    return True


def _is_values(gate: "Gate", values: Any) -> bool:
    if type(values) is not np.ndarray:
        return isinstance(values, ExtensionArray)
    # pandas only holds a column's objects, which may therefore be anything.
    is_dense = values.size > 0 and (values.dtype.kind == "O" or values.flags.forc)
    return is_dense or _is_label(gate, values)


def _is_column(gate: "Gate", values: Any) -> bool:
    return _is_values(gate, values) and values.ndim == 1


def _is_keys(gate: "Gate", index: Any) -> bool:
    """Check levels or categories, which pandas expands even if they are a range."""
    gate.budget.spend(len(index) // 8 if isinstance(index, pd.RangeIndex) else 0)
    return isinstance(index, pd.Index)


_INDEX, _INTEGER, _FLAG = _of(pd.Index), _of(int), _of(bool)
# pandas would open a file for a zone that is given as a string.
_ZONE = _of(datetime.tzinfo)
_MASK = _array_of("b")


def _columns(gate: "Gate", function: Any, index: Any, labels: Any, *columns: Any) -> Any:
    expect(_INDEX(gate, index) and _INDEX(gate, labels))
    gate.budget.spend(len(columns))
    expect(all(_is_values(gate, values) for values in columns))
    _check_columns(index, columns)
    return function(index, labels, *columns)


def _check_columns(index: Any, columns: Iterable[Any]) -> None:
    fit = all(getattr(values, "shape", None) == (len(index),) for values in columns)
    expect(fit, "a column that does not fit its index")


def _annotate(gate: "Gate", function: Any, table: Any, notes: Any) -> None:
    gate.check_made(table)
    expect(isinstance(table, pd.DataFrame | pd.Series) and shaped(notes, dict, bool))
    gate.budget.admit_keys(notes[0])
    function(table, notes)


REBUILDERS = {
    "frame_annotate": Rule(_annotate, weighed=NONE),
    "frame_categorical": _checking(_array_of("i"), _is_keys, _of(bool, type(None))),
    "frame_columns": Rule(_columns, weighed=NONE),
    "frame_index": _checking(
        lambda gate, values: _is_column(gate, values) and _is_label(gate, values),
        _is_label,
        _of(str, pd.offsets.BaseOffset, type(None)),
    ),
    "frame_levels": _checking(_list_of(_is_keys), _list_of(_array_of("i")), _list_of(_is_label)),
    "frame_masked": _checking(_array_of("bfiu"), _MASK),
    "frame_matrix": _checking(_INDEX, _INDEX, _is_values),
    "frame_range": _checking(_INTEGER, _INTEGER, _INTEGER, _is_label),
    "frame_series": _checking(_INDEX, _is_label, _is_column),
    "frame_strings": _checking(_list_of(_of(str, type(None))), _of(str), _FLAG),
    "frame_text": _checking(_array_of("u"), _array_of("i"), _MASK, _FLAG),
    "frame_zoned": _checking(_array_of("M"), _ZONE),
}


def _rebuilt(gate: "Gate", name: str, *args: Any) -> Any:
    check: Any = REBUILDERS[name].call
    return check(gate, getattr(rebuild, name), *args)


def _fields(state: Any, *names: str) -> list[Any]:
    expect(type(state) is dict and all(name in state for name in names), "an unusual state")
    return [state[name] for name in names]


# Tables.

_FRAME_MANAGER, _SERIES_MANAGER = type(pd.DataFrame()._mgr), type(pd.Series()._mgr)
_TABLE_FIELDS = frozenset({"_data", "_flags", "_metadata", "_mgr", "_name", "_typ", "attrs"})


class _Block(NamedTuple):
    values: Any
    placement: Any


def _block(gate: "Gate", function: Any, values: Any, placement: Any, ndim: Any = None) -> _Block:
    return _Block(values, placement)


def _frame_manager(gate: "Gate", cls: Any, blocks: Any, axes: Any) -> Any:
    expect(type(blocks) is tuple and all(type(block) is _Block for block in blocks))
    expect(_list_of(_INDEX)(gate, axes) and len(axes) == 2)
    labels, index = axes
    gate.budget.spend(len(blocks))
    places: list[int] = []
    parts: list[Any] = []
    for values, placement in blocks:
        expect(_is_values(gate, values) and values.ndim <= 2)
        parts.append([values] if values.ndim == 1 else values)
        gate.budget.spend(len(parts[-1]) // 8)
        is_slice = type(placement) is slice
        expect(is_slice or _array_of("i")(gate, placement))
        placed = range(len(labels))[placement] if is_slice else placement.tolist()
        expect(len(placed) == len(parts[-1]), "a block that does not fit its placement")
        places += placed
    is_whole = len(places) == len(labels) and sorted(places) == list(range(len(places)))
    expect(is_whole, "blocks that do not give each column once")
    if len(parts) == 1 and type(parts[0]) is np.ndarray and places == sorted(places):
        return _rebuilt(gate, "frame_matrix", index, labels, parts[0].T)._mgr
    columns = dict(zip(places, (column for part in parts for column in part), strict=True))
    _check_columns(index, columns.values())
    return rebuild.frame_columns(index, labels, *map(columns.get, sorted(places)))._mgr


def _blank_manager(gate: "Gate", cls: Any) -> Any:
    return (pd.Series() if cls is _SERIES_MANAGER else pd.DataFrame())._mgr


def _manager_state(gate: "Gate", manager: Any, state: Any) -> Any:
    expect(type(state) is tuple and len(state) == 4)
    axes, described = _fields(*_fields(state[3], "0.14.1"), "axes", "blocks")
    expect(type(described) is list and type(axes) is list)
    blocks = tuple(_Block(*_fields(block, "values", "mgr_locs")) for block in described)
    if manager.ndim == 2:
        return _frame_manager(gate, None, blocks, axes)
    expect(len(axes) == len(blocks) == 1)
    return _rebuilt(gate, "frame_series", axes[0], None, blocks[0].values)._mgr


def _table_state(gate: "Gate", table: Any, state: Any) -> Any:
    """Fill the blank table itself, since its cells or `attrs` may refer to it."""
    expect(type(state) is dict, "an unusual state")
    manager = state.get("_mgr", state.get("_data"))
    is_series = isinstance(table, pd.Series)
    expect(type(manager) is (_SERIES_MANAGER if is_series else _FRAME_MANAGER))
    gate.check_made(manager)
    table.__setstate__({"_mgr": manager.copy(deep=False), "_typ": table._typ})
    gate.budget.admit_keys(state)
    added = {name: value for name, value in state.items() if name not in _TABLE_FIELDS}
    if is_series and _is_label(gate, name := added.pop("name", state.get("_name"))):
        table.name = name
    if added:  # The program had listed these in `_metadata`.
        gate.check_attributes(table, added)
        expect(not any(key.startswith("_") or hasattr(type(table), key) for key in added))
        vars(table).update(added, _metadata=[*table._metadata, *added])
    (allows,) = _fields(state["_flags"], "allows_duplicate_labels") if "_flags" in state else [True]
    _rebuilt(gate, "frame_annotate", table, (state.get("attrs", {}), allows))
    return table


# Indexes.


def _index(gate: "Gate", function: Any, cls: Any, parts: Any) -> Any:
    expect(isinstance(cls, type) and issubclass(cls, pd.Index) and type(parts) is dict)
    if gate.trusts(cls):
        return gate.adopt(cls, function(cls, parts))
    if cls is pd.RangeIndex:
        return _rebuilt(gate, "frame_range", *_fields(parts, "start", "stop", "step", "name"))
    if cls is pd.MultiIndex:
        return _rebuilt(gate, "frame_levels", *_fields(parts, "levels", "codes", "names"))
    if cls is pd.IntervalIndex:
        values = _intervals(gate, *_fields(parts, "left", "right", "closed"))
    else:
        (values,) = _fields(parts, "data")
    frequency = parts.get("freq", getattr(values, "_freq", None))
    is_timed = cls in (pd.DatetimeIndex, pd.TimedeltaIndex)
    return _rebuilt(gate, "frame_index", values, parts["name"], frequency if is_timed else None)


# Arrays.

_BLANKS: dict[type, Any] = {
    pd.Categorical: "category",
    pd.arrays.DatetimeArray: "M8[ns]",
    pd.arrays.IntervalArray: "interval[int64]",
    pd.arrays.PeriodArray: "period[D]",
    pd.arrays.StringArray: "string[python]",
    pd.arrays.TimedeltaArray: "m8[ns]",
}


def _blank_array(gate: "Gate", function: Any, cls: Any, checksum: Any, state: Any) -> Any:
    if gate.trusts(cls):
        return gate.adopt(cls, function(cls, checksum, state))
    expect(state is None)
    return _new_array(gate, cls)


def _new_array(gate: "Gate", cls: Any) -> Any:
    expect(isinstance(cls, type) and cls in _BLANKS)
    # pandas' own blank has no array, which its C code would read all the same.
    return pd.array([], _BLANKS[cls])


def _backed_state(gate: "Gate", array: Any, state: Any) -> Any:
    state = state[0] if shaped(state, dict) else state
    if type(state) is dict:  # Before pandas 1.3.
        state = *_fields(state, "_dtype", "_codes" if "_codes" in state else "_data"), state
    expect(type(state) is tuple and len(state) in (2, 3))
    dtype, values, *attributes = state
    expect(type(values) is np.ndarray and _is_values(gate, values))
    flat = values.ravel()
    if isinstance(dtype, pd.CategoricalDtype):
        made = _rebuilt(gate, "frame_categorical", flat, dtype.categories, dtype.ordered)
    elif isinstance(dtype, pd.DatetimeTZDtype):
        made = _rebuilt(gate, "frame_zoned", flat, dtype.tz)
    elif isinstance(dtype, pd.StringDtype):
        expect({str, np.str_, float, type(pd.NA)}.issuperset(map(type, flat)))
        made = pd.array(flat, dtype)
    elif isinstance(dtype, pd.PeriodDtype):
        expect(flat.dtype == np.int64)
        made = pd.arrays.PeriodArray(flat.copy(), dtype)
    else:
        expect(flat.dtype.kind in "mM")
        made = pd.array(flat)
    made = made.reshape(values.shape)
    if attributes and type(attributes[0]) is dict and (frequency := attributes[0].get("_freq")):
        # Before pandas 3.1 an index kept its frequency here. The index checks it.
        expect(isinstance(frequency, pd.offsets.BaseOffset))
        made._freq = frequency
    return made


def _masked_state(gate: "Gate", array: Any, state: Any) -> Any:
    return _rebuilt(gate, "frame_masked", *_fields(state, "_data", "_mask"))


def _arrow_state(gate: "Gate", array: Any, state: Any) -> Any:
    import pyarrow

    (dtype,) = _fields(state, "_dtype")
    strings = state.get("_pa_array", state.get("_data"))
    expect(isinstance(dtype, pd.StringDtype) and isinstance(strings, pyarrow.Array))
    expect(strings.type in (pyarrow.string(), pyarrow.large_string()))
    return dtype.__from_arrow__(strings)


def _intervals(gate: "Gate", left: Any, right: Any, closed: Any) -> Any:
    expect(all(_is_keys(gate, side) or _is_column(gate, side) for side in (left, right)))
    expect(type(closed) is str)
    return pd.arrays.IntervalArray.from_arrays(left, right, closed, copy=True)


def _interval_state(gate: "Gate", array: Any, state: Any) -> Any:
    expect(shaped(state, dict))
    left, right, dtype = _fields(*state, "_left", "_right", "_dtype")
    return _intervals(gate, left, right, dtype.closed)


# Types and scalars.


def _dtype(**checks: _Check) -> Rule:
    """Make the rule for a dtype whose state has the arguments of its constructor."""
    call: Any = _checking(*checks.values()).call

    def build(gate: "Gate", dtype: Any, state: Any) -> Any:
        return call(gate, type(dtype), *_fields(state, *checks))

    return Rule(new=blank, build=build)


def _offset(gate: "Gate", cls: Any, *args: Any) -> Any:
    expect(all(isinstance(arg, int | datetime.timedelta | tuple | None) for arg in args))
    return cls(*args)


def _is_unit(gate: "Gate", code: Any) -> bool:
    """Check NumPy's code for seconds, milliseconds, microseconds or nanoseconds."""
    return type(code) is int and 7 <= code <= 10


def _timestamp(
    gate: "Gate", function: Any, count: Any, frequency: Any = None, zone: Any = None, unit: Any = 10
) -> Any:
    """Before pandas 2 a timestamp had a frequency, and before 1.5 no unit."""
    if count is None:
        return gate.seal(pd.NaT)
    expect(_INTEGER(gate, count) and (zone is None or _ZONE(gate, zone)) and _is_unit(gate, unit))
    return _unpickle_timestamp(count, None, zone, unit)


_NOTHING = _of(type(None))
_STATELESS = Rule(new=blank, build=lambda gate, dtype, cached: dtype)
_STRING_DTYPE = Rule(
    _checking(_of(str), _of(float, type(pd.NA))).call, blank, _dtype(storage=_of(str)).build
)
_BACKED_ARRAY = Rule(new=_new_array, build=_backed_state)
_MASKED_ARRAY = Rule(new=blank, build=_masked_state)
_TABLE = Rule(new=blank, build=_table_state)
_MAKE_INDEX = Rule(_index, weighed=NONE)
_PERIODS = ("Month", "Quarter", "HalfYear", "Year")
_OFFSETS = (
    *("Nano", "Micro", "Milli", "Second", "Minute", "Hour", "Day", "Week"),
    *("BusinessDay", "BusinessHour", "BusinessMonthBegin", "BusinessMonthEnd"),
    *("LastWeekOfMonth", "SemiMonthBegin", "SemiMonthEnd", "WeekOfMonth"),
    *(f"{b}{period}{end}" for b in ("", "B") for period in _PERIODS for end in ("Begin", "End")),
)
_NULLABLE = (f"{kind}{bits}Dtype" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64))

# The names by the modules that define them, which is how pandas before 3 stores them.
_DEFINED: dict[str, dict[str, Rule]] = {
    "_libs.arrays": {"__pyx_unpickle_NDArrayBacked": Rule(_blank_array)},
    "_libs.internals": {"_unpickle_block": Rule(_block, weighed=NONE)},
    "_libs.interval": {
        "Interval": _checking(_is_label, _is_label, _of(str)),
        "__pyx_unpickle_IntervalMixin": Rule(_blank_array),
    },
    "_libs.missing": {"NA": VALUE},
    "_libs.tslibs.nattype": {"_nat_unpickle": Rule(_timestamp)},
    "_libs.tslibs.offsets": dict.fromkeys(_OFFSETS, Rule(_offset)),
    "_libs.tslibs.period": {
        "Period": _checking(_NOTHING, _of(pd.offsets.BaseOffset), _INTEGER),
        "__pyx_unpickle_PeriodMixin": Rule(_blank_array),
    },
    "_libs.tslibs.timedeltas": {
        "Timedelta": _checking(_INTEGER),
        "_timedelta_unpickle": _checking(_INTEGER, _is_unit),
    },
    "_libs.tslibs.timestamps": dict.fromkeys(
        ("Timestamp", "_unpickle_timestamp"), Rule(_timestamp)
    ),
    "core.arrays.boolean": {"BooleanArray": _MASKED_ARRAY, "BooleanDtype": _STATELESS},
    "core.arrays.categorical": {"Categorical": _BACKED_ARRAY},
    "core.arrays.datetimes": {"DatetimeArray": _BACKED_ARRAY},
    "core.arrays.floating": {
        "FloatingArray": _MASKED_ARRAY,
        **dict.fromkeys(("Float32Dtype", "Float64Dtype"), _STATELESS),
    },
    "core.arrays.integer": {"IntegerArray": _MASKED_ARRAY, **dict.fromkeys(_NULLABLE, _STATELESS)},
    "core.arrays.interval": {"IntervalArray": Rule(build=_interval_state)},
    "core.arrays.period": {"PeriodArray": _BACKED_ARRAY},
    "core.arrays.string_": {"StringArray": _BACKED_ARRAY, "StringDtype": _STRING_DTYPE},
    "core.arrays.string_arrow": {"ArrowStringArray": Rule(new=blank, build=_arrow_state)},
    "core.arrays.timedeltas": {"TimedeltaArray": _BACKED_ARRAY},
    "core.dtypes.dtypes": {
        "CategoricalDtype": _dtype(
            categories=lambda gate, index: index is None or _is_keys(gate, index),
            ordered=_of(bool, type(None)),
        ),
        "DatetimeTZDtype": _dtype(unit=_of(str), tz=_ZONE),
        "IntervalDtype": _dtype(
            subtype=_of(np.dtype, pd.DatetimeTZDtype, type(None)), closed=_of(str, type(None))
        ),
        "PeriodDtype": _checking(_of(str, pd.offsets.BaseOffset)),
    },
    "core.frame": {"DataFrame": _TABLE},
    "core.indexes.base": {"Index": VALUE, "_new_Index": _MAKE_INDEX},
    "core.indexes.category": {"CategoricalIndex": VALUE},
    "core.indexes.datetimes": {"DatetimeIndex": VALUE, "_new_DatetimeIndex": _MAKE_INDEX},
    "core.indexes.interval": {"IntervalIndex": VALUE, "_new_IntervalIndex": _MAKE_INDEX},
    "core.indexes.multi": {"MultiIndex": VALUE},
    "core.indexes.period": {"PeriodIndex": VALUE},
    "core.indexes.range": {"RangeIndex": VALUE},
    "core.indexes.timedeltas": {"TimedeltaIndex": VALUE, "_new_TimedeltaIndex": _MAKE_INDEX},
    "core.internals.managers": {
        "BlockManager": Rule(_frame_manager, _blank_manager, _manager_state, weighed=NONE),
        "SingleBlockManager": Rule(new=_blank_manager, build=_manager_state),
    },
    "core.series": {"Series": _TABLE},
}
_BY_NAME = {name: rule for rules in _DEFINED.values() for name, rule in rules.items()}

RULES: dict[str, dict[str, Rule]] = {
    **{f"pandas.{home}": rules for home, rules in _DEFINED.items()},
    **{
        public.__name__: {name: rule for name, rule in _BY_NAME.items() if name in public.__all__}
        for public in (pd, pd.arrays)
    },
}
