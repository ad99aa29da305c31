"""The memory that saving and loading take, and how the work grows."""

import gc
import io
import os
import sys

import numpy as np
import pytest
from archive_checks import layout_samples
from peak_memory import MB, peak_of, status

import achar

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SIZE = 128 * MB


def dense():
    return np.ones(SIZE // 8)


def with_gaps():
    return np.ones((4000, 8000))[:, ::2]


def permuted():
    return np.ones((100, 400, 400)).transpose(1, 0, 2)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("ACHAR_THREADS", "16")
    yield tmp_path / "saved.npz"
    (tmp_path / "saved.npz").unlink(missing_ok=True)


@pytest.mark.memory
@pytest.mark.parametrize("compress", [False, True, "floats"])
@pytest.mark.parametrize("make", [dense, with_gaps, permuted])
def test_saving_and_loading_take_at_most_64_mb_more(path, make, compress):
    array = make()
    assert peak_of(achar.save, array, path, compress=compress)[1] < 64 * MB
    loaded, peak = peak_of(achar.load, path)
    assert peak < SIZE + 64 * MB and np.array_equal(loaded, array)


@pytest.mark.memory
def test_the_same_holds_for_file_objects(path):
    with open(path, "w+b") as file:
        file.write(b"head")
        assert peak_of(achar.save, dense(), file, durable=False)[1] < 64 * MB
        file.seek(4)
        assert peak_of(achar.load, file)[1] < SIZE + 64 * MB


@pytest.mark.memory
def test_a_map_copies_nothing_and_never_changes_the_file(path):
    achar.save([dense(), np.ones((4000, 1000)).T], path, durable=False)
    mapped, peak = peak_of(achar.load, path, mmap=True)
    assert peak < 16 * MB
    before = status("RssAnon")
    assert sum(array.sum() for array in mapped) == 20_000_000
    assert status("RssAnon") - before < 16 * MB
    mapped[0][0] = 2
    assert achar.open(path).slice("0")[0] == 1
    achar.save(None, path)
    assert mapped[0][:2].tolist() == [2, 1]


@pytest.mark.memory
def test_an_open_file_is_mapped_though_its_name_is_gone(path):
    achar.save(dense(), path, durable=False)
    with open(path, "rb") as file:
        achar.save(None, path)
        mapped, peak = peak_of(achar.load, file, mmap=True)
    assert peak < 16 * MB and mapped.all()


@pytest.mark.memory
def test_each_mapped_array_is_freed_alone(path):
    achar.save([np.ones(5_000_000) for _ in range(3)], path, durable=False)
    loaded = achar.load(path, mmap=True)
    for index in range(3):
        loaded[index] += 1
    resident = status("RssAnon")
    del loaded[::2]
    assert resident - status("RssAnon") > 75 * MB
    assert (loaded[0] == 2).all()


def test_an_array_that_shares_nothing_owns_its_data(path):
    arrays = {
        "large": np.ones(5_000_000),
        "columns": np.arange(6).reshape(2, 3).T,
        "permuted": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
        "swapped": np.arange(3, dtype=">i4"),
        "dates": np.arange(3).astype("datetime64[D]"),
        "records": np.ones(3, "i1,f8"),
        "text": np.array(["a", "bc"]),
        "empty": np.ones((0, 3)),
        "read_only": np.frombuffer(bytes(8)),
    }
    achar.save(arrays, path, durable=False)
    with achar.open(path) as archive:
        assert all(array.flags.owndata for array in archive.values())
        assert archive.slice("columns")[[2, 0]].flags.owndata
    for name, array in achar.load(path).items():
        saved = arrays[name]
        assert array.flags.owndata and np.array_equal(array, saved), name
        assert (array.dtype, array.flags.writeable) == (saved.dtype, saved.flags.writeable), name
        assert array.strides == saved.strides or not array.size, name


@pytest.mark.memory
def test_snapshots_use_their_buffers_again(path):
    def save_often():
        for _ in range(4):
            future = achar.save_async(array, path, durable=False)
        future.result()

    array = dense()
    assert peak_of(save_often)[1] < 2 * SIZE + 64 * MB
    future, peak = peak_of(achar.save_async, array, path, durable=False)
    future.result()
    assert peak < 64 * MB


def clashing_names(count):
    return {f"{number}{'x' * 1024}": np.ones(1) for number in range(count)}


def rows(count):
    return list(np.ones((count, 2)))


def overlapping_views(count):
    base = np.ones(count + 1)
    return [base[start : start + 2] for start in range(count)]


def interleaved_views(count):
    return list(np.ones((2, count)).T)


def equal_views(count):
    base = np.ones(2)
    return [base[:] for _ in range(count)]


@pytest.mark.memory
@pytest.mark.parametrize(
    "make", [clashing_names, rows, overlapping_views, interleaved_views, equal_views]
)
def test_the_file_and_the_memory_grow_with_the_number_of_tensors(path, make):
    achar.save(make(2000), path, durable=False)
    small_size = path.stat().st_size
    arrays = make(20_000)
    assert peak_of(achar.save, arrays, path, durable=False)[1] < 20_000 * 16_000
    assert path.stat().st_size < 11 * small_size
    assert len(achar.load(path)) == len(achar.open(path)) == 20_000


def test_a_large_capture_is_warned_of_at_the_callers_line(path):
    array = np.zeros(SIZE // 8)
    with pytest.warns(UserWarning, match="128 MB .* closure") as warnings:
        achar.save(lambda: array, path, durable=False)
    assert warnings[0].filename == __file__


def test_nothing_leaks_whether_calls_succeed_or_fail(path):
    arrays = {name: array for name, array in layout_samples().items() if array.size < 1000}

    def use_everything():
        achar.save(arrays, path, durable=False, metadata={"a": [1]})
        achar.save_async(arrays, io.BytesIO(), compress=True).result()
        achar.export(arrays, path.with_name("weights.npz"))
        achar.load(path, mmap=True)
        with achar.open(path) as archive:
            assert archive.metadata and dict(archive) and archive.slice("base")[[0, 1]].any()
        with pytest.raises(OSError):
            achar.save(arrays, path / "below")
        with pytest.raises(achar.CorruptError):
            achar.load(io.BytesIO(path.read_bytes().replace(arrays["scalar"].tobytes(), bytes(8))))

    def held_after(rounds):
        for _ in range(rounds):
            use_everything()
        gc.collect()
        return sys.getallocatedblocks(), len(os.listdir("/dev/fd")), sys.getrefcount(arrays["base"])

    (blocks, *counts), (later_blocks, *later_counts) = held_after(30), held_after(100)
    assert later_counts == counts
    assert later_blocks - blocks < 500  # the interpreter's own caches are still filling
