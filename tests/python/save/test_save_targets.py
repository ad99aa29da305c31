"""Where a save may go, and what is there when it fails or is disturbed."""

import errno
import gzip
import io
import os
import resource
import signal
import stat
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
from archive_checks import Pipe, assert_others_read, assert_same

import achar
from achar._io import files
from achar._native.archive import sweep

VALUES = np.arange(1_000_000)


@pytest.fixture
def path(tmp_path):
    """A file that holds an earlier save."""
    achar.save("old", tmp_path / "saved")
    return tmp_path / "saved"


def assert_untouched(path):
    assert achar.load(path) == "old"
    assert os.listdir(path.parent) == [path.name]


def test_every_spelling_of_a_path(path, tmpdir):
    for number, spelling in enumerate([str(path), bytes(path), f"file://{path}", tmpdir / "saved"]):
        achar.save(number, spelling)
        assert achar.load(path) == achar.load(spelling) == number
    assert os.listdir(path.parent) == ["saved"]


@pytest.mark.parametrize("save", [achar.save, achar.save_async])
def test_what_cannot_take_an_archive_is_refused(tmp_path, save):
    with pytest.raises(ValueError, match="achar.export"):
        save({}, tmp_path / "model.SafeTensors")
    with pytest.raises(TypeError, match="binary mode"):
        save({}, io.StringIO())
    with pytest.raises(TypeError, match="not dict"):
        save(str(tmp_path / "swapped"), {})
    with pytest.raises(TypeError, match="compression"):
        save({}, tmp_path / "a", compression=True)
    assert os.listdir(tmp_path) == []


def test_system_failures_are_os_errors(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        achar.save(1, tmp_path / "no" / "file")
    assert caught.value.filename == str(tmp_path / "no" / "file")
    with pytest.raises(IsADirectoryError):
        achar.save(1, tmp_path)
    with pytest.raises(FileNotFoundError):
        achar.open(tmp_path / "absent")


def test_a_symlink_is_followed(path):
    (link := path.with_name("link")).symlink_to(path.name)
    (dangling := path.with_name("dangling")).symlink_to("new")
    achar.save(1, link)
    achar.save(2, dangling)
    assert link.is_symlink() and dangling.is_symlink()
    assert (achar.load(path), achar.load(path.with_name("new"))) == (1, 2)


def test_the_mode_is_the_umasks_or_the_old_files(path):
    path.chmod(0o604)
    umask = os.umask(0o027)
    try:
        achar.save(1, path)
        achar.save(1, new := path.with_name("new"))
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(file.stat().st_mode) for file in (path, new)] == [0o604, 0o640]


def test_an_object_that_cannot_be_saved_leaves_the_old_file(path):
    with pytest.raises(achar.SaveError, match=r"obj\[1\]"):
        achar.save([VALUES, (x for x in "")], path)
    assert_untouched(path)


@pytest.mark.parametrize("compress", [False, True])
def test_a_failed_write_leaves_the_old_file(path, compress):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            achar.save(VALUES, path, compress=compress)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert_untouched(path)


def test_ctrl_c_stops_a_save_while_other_threads_run(path):
    def interrupt():
        while len(os.listdir(path.parent)) < 2:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    noise = np.random.default_rng(0).random(8_000_000)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        achar.save(noise, path, compress=True)
    assert_untouched(path)


def test_progress_shows_a_bar(path, capsys):
    achar.save(VALUES, path)
    assert capsys.readouterr().err == ""
    achar.save(VALUES, path, progress=True)
    assert "save: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(("mode", "buffering"), [("r+b", -1), ("r+b", 0), ("ab", -1)])
def test_a_file_object_is_written_from_where_it_stands(path, mode, buffering):
    path.write_bytes(b"head")
    with open(path, mode, buffering) as file:
        file.seek(4)
        achar.save(VALUES, file)
        assert file.tell() == path.stat().st_size
    with open(path, "rb") as file:
        assert file.read(4) == b"head"
        assert_same(achar.load(file), VALUES)
        assert not file.closed


def test_files_that_wrap_others(path):
    with gzip.open(path, "wb", 1) as file:
        achar.save(VALUES, file)
    with gzip.open(path) as file:
        assert_same(achar.load(file), VALUES)
    for make in (tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile):
        with make() as file:
            achar.save(VALUES, file)
            file.seek(0)
            assert_same(achar.load(file), VALUES)


def test_a_raw_file_may_take_part_of_a_write():
    class Sipping(io.RawIOBase):
        taken = b""

        def write(self, data):
            self.taken += bytes(data[:100])
            return min(len(data), 100)

    achar.save(VALUES[:500], file := Sipping())
    assert_same(achar.load(io.BytesIO(file.taken)), VALUES[:500])


def test_a_file_objects_own_error_comes_through():
    class Broken(Pipe):
        def write(self, data):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        achar.save(VALUES, Broken())


def test_a_named_pipe_is_written_and_read(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with ThreadPoolExecutor(1) as pool:
        loaded = pool.submit(achar.load, fifo)
        achar.save(VALUES, fifo)
    assert_same(loaded.result(), VALUES)
    assert fifo.is_fifo()


@pytest.mark.parametrize("target", ["sys.stdout.buffer", "'/dev/stdout'"])
def test_standard_output(target):
    source = f"import achar, numpy, sys; achar.save(numpy.arange(1_000_000), {target})"
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as child:
        assert_same(achar.load(child.stdout), VALUES)
    assert child.returncode == 0


def test_a_url(tmp_path):
    url = f"memory://{tmp_path.name}/saved.npz"
    achar.save("old", url)
    achar.save({"a": VALUES}, url)
    assert_same(achar.load(url, mmap=True)["a"], VALUES)
    with achar.open(url) as archive:
        assert archive.slice("a")[-1] == VALUES[-1]
    assert len(fsspec.filesystem("memory").ls(tmp_path.name)) == 1
    with pytest.raises(FileNotFoundError):
        achar.load(url + "x")
    with pytest.raises(IsADirectoryError):
        achar.save(1, url + "x/")


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_a_caching_url_gives_the_latest_object(path, cache):
    for step in range(2):
        achar.save(step, f"{cache}::file://{path}")
        assert achar.load(f"{cache}::file://{path}") == step
    achar.save("by another way", path)
    assert achar.load(f"{cache}::file://{path}") == "by another way"


def test_a_url_is_no_pattern_and_no_folder(tmp_path):
    folder = f"memory://{tmp_path.name}/lr=[1]"
    achar.save("saved", f"{folder}/a*.npz")
    with pytest.raises(IsADirectoryError):
        achar.save("lost", folder)
    assert achar.load(f"{folder}/a*.npz") == "saved"
    assert len(fsspec.filesystem("memory").ls(folder)) == 1


def test_a_file_opened_the_wrong_way_is_named(path):
    with open(path, "rb") as file, pytest.raises(OSError, match='saved has to be opened as "wb"'):
        achar.save(1, file)
    with open(path, "ab") as file, pytest.raises(OSError, match='saved has to be opened as "rb"'):
        achar.load(file)


def test_an_open_file_is_written_in_order_as_a_pipe_is(path):
    with open(path, "wb") as file:
        achar.save({"values": VALUES}, file)
    with gzip.open(packed := io.BytesIO(), "wb", 0) as forwards_only:
        achar.save({"values": VALUES}, forwards_only)
    assert path.read_bytes() == gzip.decompress(packed.getvalue())
    assert_same(np.load(path)["values"], VALUES)


@pytest.mark.parametrize(("external", "error"), [([VALUES], TypeError), ({"a": ()}, ValueError)])
def test_external_names_objects_that_have_an_identity(path, external, error):
    with pytest.raises(error, match="external"):
        achar.save(VALUES, path, external=external)


def test_a_failed_save_to_a_url_leaves_the_old_object(tmp_path, monkeypatch):
    def fail(self, data):
        raise ConnectionResetError

    achar.save("old", url := f"memory://{tmp_path.name}/saved.npz")
    with monkeypatch.context() as patch, pytest.raises(ConnectionResetError):
        patch.setattr("fsspec.implementations.memory.MemoryFile.write", fail)
        achar.save(VALUES, url)
    assert achar.load(url) == "old"
    assert len(fsspec.filesystem("memory").ls(tmp_path.name)) == 1


def test_a_url_without_fsspec_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    with pytest.raises(ModuleNotFoundError, match=r"achar\[fsspec\]"):
        achar.save(1, "memory://a")


@pytest.mark.parametrize("compress", [False, True])
def test_a_tensor_that_changes_meanwhile_still_has_its_checksum(path, compress):
    values, done = np.zeros(1 << 20), threading.Event()

    def change():
        while not done.is_set():
            np.add(values, 1, out=values)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(change)
        try:
            for _ in range(5):
                achar.save({"values": values}, path, durable=False, compress=compress)
                assert_others_read(path, achar.load(path))
        finally:
            done.set()


def test_eight_processes_save_to_one_path_while_two_load_it(run_script, tmp_path):
    run_script("""
        import multiprocessing
        import numpy as np
        import achar

        def version(number):
            return {"number": number, "values": np.full(150_000 + 1000 * number, number)}

        def save(number):
            for _ in range(15):
                achar.save(version(number), "one.npz", durable=number == 1, compress=number == 2)

        def load(mmap):
            while True:
                loaded = achar.load("one.npz", mmap=mmap)
                assert np.array_equal(loaded["values"], version(loaded["number"])["values"])
                if done.is_set():
                    break

        fork = multiprocessing.get_context("fork")
        done = fork.Event()
        save(0)
        loaders = [fork.Process(target=load, args=(mmap,)) for mmap in (False, True)]
        savers = [fork.Process(target=save, args=(number,)) for number in range(1, 9)]
        for process in loaders + savers:
            process.start()
        for process in savers:
            process.join()
        done.set()
        for process in loaders + savers:
            process.join()
            assert process.exitcode == 0
    """)
    assert os.listdir(tmp_path) == ["one.npz"]


def test_verify_finds_a_flipped_bit(path):
    achar.save({"values": VALUES}, path)
    with files.reading(path) as reader:
        reader.verify(None)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    with files.reading(io.BytesIO(data)) as reader, pytest.raises(achar.CorruptError) as caught:
        reader.verify(None)
    assert "values" in str(caught.value)


def leave_another_machines_file(path, seconds_ago):
    left = path.with_name(f".{path.name}.achar-{'0' * 16}.tmp")
    left.touch()
    os.utime(left, (time.time() - seconds_ago,) * 2)


def test_sweep_takes_only_what_a_dead_writer_left(path):
    leave_another_machines_file(path, 600)
    assert sweep(str(path.parent), "sav") == 0
    leave_another_machines_file(path, 4000)
    assert [sweep(str(path.parent), prefix) for prefix in ("other", "sav")] == [0, 1]
    assert_untouched(path)


def test_a_large_save_clears_what_a_killed_one_left(path):
    leave_another_machines_file(path, 4000)
    achar.save(np.zeros(8_000_000), path, durable=False)
    assert os.listdir(path.parent) == [path.name]
    path.unlink()
