"""Several saves to one open file load in order."""

import gzip
import io
import os
import pickle
import tarfile
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import achar


def sample(number):
    inner = io.BytesIO()
    achar.save({"number": -1}, inner)  # Its end record must not end the outer archive.
    return {"number": number, "w": np.frombuffer(inner.getvalue() * (1 + 99 * number), "u1")}


WRITERS = {
    "stored": achar.save,
    "deflated": lambda obj, file: achar.save(obj, file, compress=True),
    "floats": lambda obj, file: achar.save(obj, file, compress="floats"),
    "pickle": pickle.dump,
}


@contextmanager
def piped(data, buffering=-1):
    def feed():
        with open(write_end, "wb") as file:
            file.write(data)

    read_end, write_end = os.pipe()
    feeder = threading.Thread(target=feed)
    feeder.start()
    with open(read_end, "rb", buffering) as file:
        yield file
    feeder.join()


def through_gzip(path):
    return gzip.open(io.BytesIO(gzip.compress(path.read_bytes(), 1)))


@contextmanager
def in_streamed_tar(path):
    with tarfile.open(path.with_suffix(".tar"), "w") as tar:
        tar.add(path, "member")
    with tarfile.open(path.with_suffix(".tar"), "r|") as tar:
        yield tar.extractfile(tar.next())


READERS = {
    "file": lambda path: path.open("rb"),
    "memory": lambda path: io.BytesIO(path.read_bytes()),
    "gzip": through_gzip,
    "streamed tar": in_streamed_tar,
    "pipe": lambda path: piped(path.read_bytes()),
    "raw pipe": lambda path: piped(path.read_bytes(), 0),
}


def check_next(file, number):
    found = achar.load(file)
    assert found["number"] == number and np.array_equal(found["w"], sample(number)["w"])


@pytest.mark.parametrize("reader", READERS)
def test_they_load_in_order_and_then_the_file_ends(tmp_path, reader):
    writers = [*WRITERS.values(), pickle.dump, achar.save]
    with open(tmp_path / "all", "wb") as file:
        for number, write in enumerate(writers):
            write(sample(number), file)
        np.save(file, np.arange(3))
        achar.save(sample(0), file)
    with READERS[reader](tmp_path / "all") as file:
        for number in range(len(writers)):
            check_next(file, number)
        assert achar.load(file).tolist() == [0, 1, 2]
        check_next(file, 0)
        with pytest.raises(EOFError, match="nothing more to load") as caught:
            achar.load(file)
        assert isinstance(caught.value, achar.LoadError)


@pytest.mark.parametrize("reader", ["file", "memory", "gzip", "pipe"])
@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_the_callers_own_bytes_stay_in_place(tmp_path, reader, mode):
    with open(tmp_path / "all", mode) as file:
        for number in range(2):
            file.write(b"header %d\n" % number)
            achar.save(sample(number), file)
        file.write(b"the end")
    with READERS[reader](tmp_path / "all") as file:
        for number in range(2):
            assert file.readline() == b"header %d\n" % number
            check_next(file, number)
        assert file.read() == b"the end"


def test_a_load_from_a_pipe_does_not_wait_for_the_next_save():
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as source, open(write_end, "wb") as sink:
        for number in range(2):
            achar.save({"number": number}, sink)
            assert achar.load(source) == {"number": number}


def test_a_cut_archive_is_not_passed_over():
    first, second = io.BytesIO(), io.BytesIO()
    achar.save(sample(0), first)
    achar.save(sample(1), second)
    with pytest.raises(achar.CorruptError):
        achar.load(io.BytesIO(first.getvalue()[:-30] + second.getvalue()))


@pytest.mark.parametrize("write", [achar.save, lambda obj, file: np.savez(file, **obj)])
def test_a_path_to_several_is_refused(tmp_path, write):
    with open(tmp_path / "all", "wb") as file:
        write(sample(0), file)
        write(sample(1), file)
    with pytest.raises(achar.LoadError, match=r"2 ZIP archives.*open file"):
        achar.load(tmp_path / "all")
