"""A table of Arrow or Polars is its types and cells, however it lies in memory."""

import datetime
import decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from achar import fingerprint, why_different

TEXT = st.sampled_from(["", "a", "b", "ab", "longer than a view's twelve bytes"])
SMALL = st.integers(0, 2)
LEAVES = [
    (pa.null(), st.none()),
    (pa.bool_(), st.booleans()),
    (pa.int16(), SMALL),
    (pa.float64(), st.sampled_from([0.0, -0.0, 1.5])),
    (pa.decimal128(5, 1), SMALL.map(decimal.Decimal)),
    (pa.date32(), SMALL.map(lambda day: datetime.date(2020, 1, 1 + day))),
    (pa.binary(2), st.sampled_from([b"ab", b"ba"])),
    *((kind, TEXT) for kind in (pa.string(), pa.large_string(), pa.string_view())),
]


def holders(kind, cells):
    cells = st.none() | cells
    return st.sampled_from(
        [
            (pa.list_(kind), st.lists(cells, max_size=2)),
            (pa.large_list(kind), st.lists(cells, max_size=2)),
            (pa.list_(kind, 2), st.lists(cells, min_size=2, max_size=2)),
            (
                pa.struct({"x": kind, "y": pa.int8()}),
                st.fixed_dictionaries({"x": cells, "y": SMALL}),
            ),
            (pa.map_(pa.string(), kind), st.dictionaries(TEXT, cells, max_size=2)),
            (pa.list_view(kind), st.lists(cells, max_size=2)),
        ]
    )


KINDS = st.recursive(
    st.sampled_from(LEAVES), lambda inner: inner.flatmap(lambda one: holders(*one)), max_leaves=3
)


@settings(max_examples=300)
@given(KINDS, st.data())
def test_arrow_arrays_are_equal_exactly_if_their_cells_are(row, data):
    kind, cells = row
    first, second, padding = (data.draw(st.lists(st.none() | cells, max_size=3)) for _ in range(3))
    whole, other = pa.array(first, kind), pa.array(second, kind)
    sliced = pa.array(padding + first + padding, kind).slice(len(padding), len(first))
    chunked = pa.chunked_array([sliced[:1], other[:0], whole[1:]])
    assert fingerprint(sliced) == fingerprint(whole)
    assert fingerprint(pa.record_batch({"x": sliced})) == fingerprint(pa.record_batch({"x": whole}))
    assert fingerprint(pa.table({"x": chunked})) == fingerprint(pa.table({"x": whole}))
    is_same = repr(whole.to_pylist()) == repr(other.to_pylist())
    assert (fingerprint(whole) == fingerprint(other)) == is_same


@settings(max_examples=300)
@given(KINDS.filter(lambda row: "view<" not in str(row[0])), st.data())
def test_polars_frames_are_equal_exactly_if_their_cells_are(row, data):
    def frame(values):
        return pl.DataFrame(pa.table({"x": pa.array(values, row[0])}))

    first, second, padding = (data.draw(st.lists(st.none() | row[1], max_size=3)) for _ in range(3))
    sliced = frame(padding + first + padding).slice(len(padding), len(first))
    chunked = pl.concat([sliced[:1], frame(first)[1:]], rechunk=False)
    assert fingerprint(chunked) == fingerprint(sliced) == fingerprint(frame(first))
    is_same = repr(frame(first).rows()) == repr(frame(second).rows())
    assert (fingerprint(frame(first)) == fingerprint(frame(second))) == is_same


def test_what_lies_under_a_null_does_not_count():
    def masked(hidden):
        mask = pa.array([False, True])
        numbers = pa.array(np.array([1, hidden]), mask=np.array([False, True]))
        lists = pa.ListArray.from_arrays([0, 1, 1 + hidden], [1] * (1 + hidden), mask=mask)
        return [numbers, lists, pa.StructArray.from_arrays([pa.array([1, hidden])], "x", mask=mask)]

    assert fingerprint(masked(1)) == fingerprint(masked(2))


def test_dictionaries_runs_and_extensions_however_they_are_cut():
    words = pa.array(["a", None, "b", "a"])
    apart = pa.chunked_array([words[:2].dictionary_encode(), words[2:].dictionary_encode()])
    assert fingerprint(apart) == fingerprint(pa.chunked_array([words.dictionary_encode()]))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(16).reshape(4, 2, 2))
    tags, numbers = pa.array([0, 1, 0, 1], pa.int8()), pa.array([1, 2, 3, 4])
    union = pa.UnionArray.from_sparse(tags, [words, numbers])
    for array in (words.dictionary_encode(), pa.compute.run_end_encode(words), tensors, union):
        chunked = pa.chunked_array([array[:1], array[1:]])
        assert fingerprint(chunked) == fingerprint(pa.chunked_array([array]))
        assert fingerprint(array[:2]) != fingerprint(array[2:])


def test_lookalike_tables_differ():
    table = pa.table({"x": [1, 2], "y": [3, 4]})
    values = [
        *(table, table.to_batches()[0], table.rename_columns(["y", "x"]), table.select([1, 0])),
        *(table.replace_schema_metadata({"a": "b"}), table.select([]), table[:1].select([])),
        *(pa.array([1], kind) for kind in (pa.int64(), pa.uint64(), pa.timestamp("s", "UTC"))),
        *(pa.array([1], pa.timestamp("s")), pa.chunked_array([[1]])),
        *(pa.DictionaryArray.from_arrays([0], words) for words in (["a"], ["a", "b"], ["b"])),
        *(pl.DataFrame(table), pl.Series("x", [1]), pl.Series("y", [1])),
        *(pl.Series([1], dtype=kind) for kind in (pl.Int8, pl.Int128, pl.Datetime("ms"))),
        *(pl.Series([1], dtype=pl.Datetime("ms", "UTC")), pl.Series([{1}], dtype=pl.Object)),
        *(pl.Series(["a"], dtype=pl.Enum(words)) for words in (["a"], ["a", "b"], ["b", "a"])),
        *(pl.Series([word], dtype=kind) for word in "ab" for kind in (pl.Categorical, pl.String)),
    ]
    assert len(set(map(fingerprint, values))) == len(values)


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame])
def test_a_difference_names_its_column(make):
    lines = why_different(make({"x": [1], "price": [2]}), make({"x": [1], "price": [3]}))
    assert len(lines) == 1
    assert lines[0].startswith("obj.price")
