"""A damaged archive gives an error or the identical object, and never anything else."""

import io

import numpy as np
import pytest

import achar

GRID = np.arange(12, dtype=np.int16).reshape(3, 4)
OBJECT = {"grid": GRID, "row": GRID[1], "log": [0.5, "text"]}


def saved(obj, **options):
    file = io.BytesIO()
    achar.save(obj, file, metadata={"note": "kept"}, **options)
    return file.getvalue()


def flips(data, places=None):
    for at in places or range(len(data)):
        for bit in range(8):
            yield data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def whole(data):
    return repr(achar.load(io.BytesIO(data)))


def sliced(data):
    with achar.open(io.BytesIO(data)) as archive:
        return repr((list(archive), archive.metadata, archive.slice("grid")[1:]))


def refusals(read, data, damaged):
    wanted, count = read(data), 0
    for copy in damaged:
        try:
            assert read(copy) == wanted
        except achar.LoadError:
            count += 1
    return count


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("read", [whole, sliced])
def test_every_flipped_bit_and_every_cut(read, compress):
    data = saved(OBJECT, compress=compress)
    assert refusals(read, data, flips(data)) > len(data) * 4
    assert refusals(read, data, (data[:size] for size in range(len(data)))) == len(data)


def test_a_slice_of_a_member_with_one_checksum_is_checked():
    grid = np.zeros((3 << 10, 1 << 10), np.uint8)
    grid[2000, :4] = list(b"HERE")
    np.savez(file := io.BytesIO(), grid=grid)
    damaged = io.BytesIO(file.getvalue().replace(b"HERE", b"HERO"))
    with achar.open(damaged) as archive, pytest.raises(achar.CorruptError, match="grid"):
        archive.slice("grid")[2000]


def test_a_flipped_bit_under_a_slice_of_a_large_tensor():
    grid = np.zeros((3 << 10, 1 << 10), np.uint8)
    grid[2000, :4] = list(b"HERE")
    data = saved({"grid": grid})

    def rows(data):
        with achar.open(io.BytesIO(data)) as archive:
            return archive.slice("grid")[2000:2001].tobytes()

    start = data.index(b"HERE")
    assert refusals(rows, data, flips(data, (start, start + 1023))) == 16
