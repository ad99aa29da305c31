"""Arrays inside the standard pickles of achar.pickle."""

import io
import pickle

import numpy as np
import pytest

import achar.pickle

GRID = np.arange(24.0).reshape(2, 3, 4)
LAYOUTS = {
    "plain": GRID,
    "fortran": np.asfortranarray(GRID),
    "turned": GRID.transpose(1, 0, 2),
    "gaps": GRID[:, ::2, 1:],
    "backwards": GRID[::-1],
    "repeated": np.broadcast_to(GRID[0, 0], (5, 4)),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), "c8"),
    "big-endian": GRID.astype(">i2"),
    "dates": np.array(["2020-02-29", "NaT"], "M8[D]"),
    "records": np.array([(1, "ab")], [("id", "u2"), ("tag", "U3")]),
}


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_load_without_achar(layout, protocol):
    array = LAYOUTS[layout]
    stream = achar.pickle.dumps(array, protocol)
    loaded = pickle.loads(stream)
    assert b"achar" not in stream
    assert (loaded.dtype, loaded.shape) == (array.dtype, array.shape)
    assert loaded.tobytes() == array.tobytes()
    assert loaded.flags.writeable == array.flags.writeable
    assert loaded.flags.f_contiguous >= array.flags.f_contiguous


def test_overlap_is_kept_and_only_what_is_used_is_written():
    big = np.arange(1_000_000)
    square = big.reshape(1000, 1000)
    assert len(achar.pickle.dumps([square[:, 0], square[:, 1]])) < 17_000
    stream = achar.pickle.dumps([big[10:20], "between", big[15:30][::-1]])
    first, _, second = pickle.loads(stream)
    first[5] = -1
    assert second[-1] == -1
    assert len(stream) < 1000


def test_out_of_band_buffers_keep_their_order_and_are_not_copied():
    early, array, late = bytearray(b"early"), np.arange(5), bytearray(b"late")
    buffers = []
    held = [pickle.PickleBuffer(early), array, pickle.PickleBuffer(late), array]
    stream = achar.pickle.dumps(held, buffer_callback=buffers.append)
    first, loaded, third, again = pickle.loads(stream, buffers=buffers)
    assert (bytes(first), bytes(third)) == (b"early", b"late")
    assert loaded is again
    assert np.shares_memory(loaded, array)


def test_a_later_dump_refers_to_an_array_of_an_earlier_one():
    file, array, names = io.BytesIO(), np.arange(100_000), ["a"]
    pickler = achar.pickle.Pickler(file)
    pickler.dump([array, names])
    pickler.dump([[names], array])
    reader = pickle.Unpickler(io.BytesIO(file.getvalue()))
    first, second = reader.load(), reader.load()
    assert second[1] is first[0]
    assert second[0][0] is first[1]
    assert np.array_equal(first[0], array)


def test_many_columns_of_a_matrix_are_written_without_the_rest():
    matrix = np.arange(100_000.0).reshape(100, 1000)
    columns = [matrix[:, index] for index in range(50)]
    stream = achar.pickle.dumps(columns)
    assert len(stream) < matrix.nbytes / 10
    np.testing.assert_array_equal(pickle.loads(stream), columns)
