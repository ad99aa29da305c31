"""The functions that NumPy makes of Python's."""

import numpy as np
import pytest

import achar


def copy_of(obj):
    return achar.pickle.loads(achar.pickle.dumps(obj))


def test_a_call_does_not_change_a_vectorized_function():
    halve = np.vectorize(lambda x: x / 2, otypes=[float])
    before = achar.fingerprint(halve)
    halve([1])
    assert achar.fingerprint(halve) == before and copy_of(halve)([3]).tolist() == [1.5]


def test_a_ufunc_keeps_its_function_and_identity(tmp_path):
    achar.save(np.frompyfunc(lambda a, b: a + 2 * b, 2, 1, identity=7), tmp_path / "ufunc.npz")
    loaded = achar.load(tmp_path / "ufunc.npz", trust=True)
    assert (loaded(1, 2), loaded.reduce([])) == (5, 7)
    assert copy_of(np.frompyfunc(divmod, 2, 2))(7, 2) == (3, 1)
    # Only an identity that was given, even `None`, lets a reduction take several axes.
    assert copy_of(np.frompyfunc(max, 2, 1, identity=None)).reduce(np.eye(2), axis=None) == 1
    with pytest.raises(ValueError, match="not reorderable"):
        copy_of(np.frompyfunc(max, 2, 1)).reduce(np.eye(2), axis=None)
