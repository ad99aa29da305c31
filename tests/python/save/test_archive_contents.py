"""What is in a saved file, as NumPy, zipfile, `open` and `load` see it."""

import json
import platform
import struct
import types
import zipfile

import numpy as np
import pytest
from archive_checks import WRITERS, assert_others_read, assert_same, dtype_samples, layout_samples

import achar


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


def manifest_of(path):
    with np.load(path) as plain:
        return json.loads(plain["__achar__/manifest"].tobytes())


def names_of(obj, path):
    achar.save(obj, path, durable=False)
    with achar.open(path) as archive:
        return list(archive)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("write", WRITERS)
def test_every_reader_finds_the_values(path, write, compress):
    arrays = dtype_samples() | layout_samples()
    write(arrays, path, compress=compress)
    views = {"broadcast", "windows", "tied", "row", "transposed", "bytes", "left", "right"}
    assert assert_others_read(path, arrays) == arrays.keys() - views
    with achar.open(path) as archive:
        assert archive.keys() == arrays.keys()
        for found in (archive, achar.load(path), achar.load(path, mmap=True)):
            for name, array in arrays.items():
                assert_same(found[name], array)


@pytest.mark.parametrize("mmap", [False, True])
def test_layout_and_sharing_come_back(path, mmap):
    saved = layout_samples()
    achar.save(saved, path)
    loaded = achar.load(path, mmap=mmap)
    assert loaded["tied"] is loaded["base"]
    for name in ("fortran", "permuted", "broadcast", "windows", "transposed"):
        assert loaded[name].strides == saved[name].strides
    for name, array in saved.items():
        assert loaded[name].flags.writeable == array.flags.writeable
        for other in saved:
            shared = np.shares_memory(array, saved[other])
            assert np.shares_memory(loaded[name], loaded[other]) == shared


def test_bytes_are_stored_once_and_only_those_in_use(path):
    big = np.zeros((1000, 1000))
    achar.save([big, big, big.T, big[1:], big[:, 0]], path)
    assert path.stat().st_size < big.nbytes + 4096
    achar.save([big[:2], big[2:, 5]], path)
    assert path.stat().st_size < 30_000


def test_data_is_aligned_and_local_headers_are_complete(path):
    achar.save(layout_samples(), path)
    data = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    for member in members:
        *facts, name, extra = struct.unpack_from("<IIIHH", data, member.header_offset + 14)
        assert facts == [member.CRC, member.compress_size, member.file_size]
        start = member.header_offset + 30 + name + extra
        assert (start + 10 + struct.unpack_from("<H", data, start + 8)[0]) % 64 == 0


@pytest.mark.parametrize("compress", [False, True])
def test_paths_and_memory_get_the_same_bytes(path, compress):
    files = set()
    for write in WRITERS:
        if write.__name__ not in ("write_to_file", "write_to_pipe"):
            write(layout_samples(), path, compress=compress)
            files.add(path.read_bytes())
    assert len(files) == 1


def test_compression_makes_a_small_file(path):
    achar.save(np.zeros(1 << 20), path, compress=True)
    assert path.stat().st_size < 20_000


def test_names_are_paths(path):
    obj = {"a": [np.ones(1), {7: np.ones(1)}], "b": types.SimpleNamespace(c=np.ones(1))}
    assert names_of({**obj, (1, 2): np.ones(1)}, path) == ["a.0", "a.1.7", "b.c", "2"]
    assert names_of(np.ones(1), path) == ["arr_0"]


def test_awkward_names_are_escaped(path):
    keys = ["../a", "b\\c", "5%", "\0\n\x85", "\ud800", "é", "__achar__/manifest"]
    arrays = {key: np.array([i]) for i, key in enumerate(keys)}
    names = names_of(arrays, path)
    assert names == [
        *("..%2Fa", "b%5Cc", "5%25", "%00%0A%C2%85", "%ED%A0%80", "é", "__achar__%2Fmanifest")
    ]
    assert assert_others_read(path, dict(zip(names, arrays.values(), strict=True))) == set(names)
    assert list(achar.load(path)) == keys


def test_clashing_names_are_numbered(path):
    arrays = [np.array([i]) for i in range(7)]
    obj = dict(zip(["a.b", "x", "x.npy", 1, "1", "1~2"], arrays, strict=False))
    names = names_of({**obj, "a": {"b": arrays[6]}}, path)
    assert names[:5] == ["a.b", "x", "x.npy~2", "1", names[4]] and names[6] == "a.b~2"
    assert len(assert_others_read(path, dict(zip(names, arrays, strict=True)))) == 7


def test_a_long_name_keeps_its_tail(path):
    names = names_of({f"{head}{'é' * 600}end": np.ones(1) for head in "ab"}, path)
    assert [name.lstrip("é") for name in names] == ["end", "end~2"]
    assert all(1020 < len(name.encode()) <= 1024 for name in names)


def test_more_tensors_than_a_plain_zip_can_hold(path):
    arrays = list(np.arange(66_000).reshape(-1, 1))
    achar.save(arrays, path, durable=False)
    assert np.array_equal(achar.load(path), arrays)
    with np.load(path) as plain:
        assert plain["65999"] == 65_999


def test_the_manifest_describes_the_process(path, monkeypatch):
    achar.save(1, path)
    manifest = manifest_of(path)
    assert (manifest["rank"], manifest["world_size"]) == (0, 1)
    versions = {"achar": achar.__version__, "python": platform.python_version()}
    assert manifest["versions"].items() >= {**versions, "numpy": np.__version__}.items()
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "4")
    achar.save(1, path)
    assert (manifest_of(path)["rank"], manifest_of(path)["world_size"]) == (2, 4)


def test_metadata_comes_back(path):
    given = {"note": 'é"\n\0', "big": 1 << 80, "nested": [{"a": None}, (True, 0.1)], "tensors": 1}
    achar.save(1, path, metadata={**given, "loss": np.float32(0.5)})
    with achar.open(path) as archive:
        assert archive.metadata == {**given, "nested": [{"a": None}, [True, 0.1]], "loss": 0.5}


@pytest.mark.parametrize("value", [float("nan"), {1: 2}, b"", np.ones(2), "\ud800", object()])
def test_metadata_that_json_would_change_is_refused(path, value):
    with pytest.raises(achar.SaveError, match=r"metadata\['a'\]\[0\]: .*JSON"):
        achar.save(1, path, metadata={"a": [value]})
    assert not path.exists()


def test_metadata_that_holds_itself_is_refused(path):
    metadata = {}
    metadata["self"] = metadata
    with pytest.raises(achar.SaveError, match="holds itself"):
        achar.save(1, path, metadata=metadata)
