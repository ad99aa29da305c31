"""Arrow's arrays behind the trust gate."""

import ast
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from stream_archives import archive_of

import achar


def again(obj, **options):
    return achar.load(archive_of(pickle.dumps(obj)), **options)


def test_arrays_of_simple_types_need_no_trust():
    arrays = [
        pa.array(["a", None, "ü"])[1:],
        pa.array([1.5, None]),
        pa.array(["a" * 20], "string_view"),
    ]
    assert again(arrays) == arrays


@pytest.mark.parametrize("offsets", [[0, 1, 99], [0, 3, 2], [0, 1]])
def test_strings_outside_their_buffer_are_refused(offsets):
    class Strings:
        def __reduce__(self):
            buffers = [None, pa.py_buffer(np.array(offsets, "i8").tobytes()), pa.py_buffer(b"abc")]
            return pa.lib._restore_array, ((pa.large_string(), 2, 0, 0, buffers, [], None),)

    with pytest.raises(achar.LoadError, match="ArrowInvalid"):
        again(Strings())


def test_other_types_load_with_the_listed_names():
    table = pa.table({"list": [[1], None], "code": pa.array(["a", "b"]).dictionary_encode()})
    obj = [table, table.to_pandas(types_mapper=pd.ArrowDtype)]
    with pytest.raises(achar.UntrustedError) as refusal:
        again(obj)
    got = again(obj, trust=ast.literal_eval(str(refusal.value).rpartition("trust=")[2]))
    assert all(mine.equals(theirs) for mine, theirs in zip(got, obj, strict=True))
