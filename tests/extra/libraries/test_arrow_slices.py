"""A slice of Arrow's data is saved without the rows that were cut off."""

import io

import pandas as pd
import pyarrow as pa
import pytest

import achar

NAMES = [f"patient-{number:03}" for number in range(100)]
LONG_NAMES = [f"{name} lies outside its view" for name in NAMES]
TABLE = pa.table(
    {
        "name": NAMES,
        "visits": [[name] for name in NAMES],
        "record": [{"name": name} for name in NAMES],
        "age": range(100),
    }
)


@pytest.mark.parametrize("start", [0, 40])
@pytest.mark.parametrize(
    "whole",
    [
        TABLE,
        TABLE.to_batches()[0],
        TABLE["name"],
        pa.array(LONG_NAMES, pa.string_view()),
        TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=lambda whole: type(whole).__name__,
)
def test_only_the_rows_of_a_slice_are_stored(whole, start):
    part, file = whole[start : start + 2], io.BytesIO()
    achar.save(part, file)
    assert [name for name in NAMES if name.encode() in file.getvalue()] == NAMES[start : start + 2]
    assert achar.load(io.BytesIO(file.getvalue()), trust=True).equals(part)
