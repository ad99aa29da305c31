"""Checkpoints of several files: how those are found, and more of them than a process may open."""

import json
import os
import resource
import shutil
import struct

import numpy as np
import pytest

import achar
from achar._native.archive import Reader

LIMIT, COUNT = 256, 300


def write_shard(path, name, value):
    head = json.dumps({name: {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]}}).encode()
    head += b" " * (-len(head) % 8)
    path.write_bytes(struct.pack("<Q", len(head)) + head + struct.pack("<q", value))


def write_model(folder, count, stem="model.safetensors"):
    places = {f"w{i}": f"{i}.part" for i in range(count)}
    for i, (name, file) in enumerate(places.items()):
        write_shard(folder / file, name, i)
    (folder / f"{stem}.index.json").write_text(json.dumps({"weight_map": places}))


def values_of(tensors):
    return [int(tensors[f"w{i}"][0]) for i in range(len(tensors))]


@pytest.fixture
def few_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (LIMIT, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_more_shards_than_descriptors(tmp_path, few_descriptors, monkeypatch):
    write_model(tmp_path, COUNT)
    monkeypatch.chdir(tmp_path)
    archives = [achar.open(".") for _ in range(5)]
    monkeypatch.chdir("/")
    for archive in archives:
        with archive:
            assert values_of(archive) == list(range(COUNT))
    for mmap in (False, True):
        assert values_of(achar.load(tmp_path, mmap=mmap)) == list(range(COUNT))


def test_shards_past_the_limit_are_written_and_mapped(tmp_path, few_descriptors):
    tensors = {f"w{i}": np.full(1, i) for i in range(COUNT // 2)}
    achar.export(tensors, tmp_path / "model.safetensors", shard_size=8)
    loaded = achar.load(tmp_path, mmap=True)
    assert values_of(loaded) == list(range(COUNT // 2))
    with open("/proc/self/maps") as maps:
        assert "model-00150-of-00150" in maps.read()


def test_more_ranks_than_descriptors(tmp_path, few_descriptors):
    for i in range(COUNT):
        achar.save({"w": np.full(1, i)}, tmp_path / f"{i}.npz", durable=False)
    parts = [{"file": i, "name": "w", "offsets": [i]} for i in range(COUNT)]
    index = {"format": "achar-distributed", "version": 1}
    index["files"] = [f"{i}.npz" for i in range(COUNT)]
    index["tensors"] = {"w": {"shape": [COUNT], "parts": parts}}
    (tmp_path / "achar.index.json").write_text(json.dumps(index))
    assert achar.load(tmp_path)["w"].tolist() == list(range(COUNT))


@pytest.mark.parametrize("how", ["renamed over", "deleted first", "in place"])
def test_a_shard_that_changed_is_an_error(tmp_path, few_descriptors, how):
    write_model(tmp_path, COUNT)
    shard = tmp_path / "99.part"  # The last by name, so it is not held open.
    with achar.open(tmp_path) as archive:
        before = shard.stat()
        if how == "deleted first":
            shard.unlink()
        write_shard(new := tmp_path / "new" if how == "renamed over" else shard, "w99", -1)
        new.replace(shard)
        os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
        while shard.stat().st_ctime_ns == before.st_ctime_ns:  # The clock has not ticked yet.
            os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(OSError, match=r"99\.part' has changed since"):
            archive["w99"]
        os.link(tmp_path / "98.part", tmp_path / "backup")
        assert archive["w98"] == 98


def test_a_few_shards_survive_deletion_beside_a_reader_of_many(tmp_path, few_descriptors):
    for name, count in ("many", COUNT), ("few", 10):
        (tmp_path / name).mkdir()
        write_model(tmp_path / name, count)
    with achar.open(tmp_path / "many"), achar.open(tmp_path / "few") as few:
        shutil.rmtree(tmp_path / "few")
        assert values_of(few) == list(range(10))


def opener_of(folder, asked):
    def open_beside(name):
        asked.append(name)
        data = (folder / name).read_bytes()
        return lambda offset, size: data[offset : offset + size], len(data)

    return open_beside


@pytest.mark.parametrize(
    "stem", ["model.safetensors", "pytorch_model.bin", "diffusion_pytorch_model.safetensors"]
)
def test_a_single_file_is_preferred_to_its_index(tmp_path, stem):
    write_model(tmp_path, 2, stem)
    assert list(Reader(None, "folder", opener_of(tmp_path, [])).names()) == ["w0", "w1"]
    write_shard(tmp_path / stem, "new", 9)
    assert list(Reader(None, "folder", opener_of(tmp_path, [])).names()) == ["new"]
    assert list(achar.load(tmp_path)) == ["new"]


@pytest.mark.parametrize("name", ["../0.part", "/etc/passwd", "a/../../0.part"])
def test_no_name_leaves_a_folder_without_a_path(tmp_path, name):
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": name}}))
    with pytest.raises(achar.CorruptError, match="inside its folder"):
        Reader(None, "folder", opener_of(tmp_path, asked := []))
    assert name not in asked


def test_a_folder_of_links_and_an_open_index(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    write_model(blobs, 3)
    with open(blobs / "model.safetensors.index.json", "rb") as index:
        assert values_of(achar.load(index)) == [0, 1, 2]
    for i, file in enumerate(sorted(blobs.iterdir())):
        (snapshot / file.name).symlink_to(f"../../blobs/{file.rename(blobs / f'blob{i}').name}")
    assert values_of(achar.load(snapshot)) == [0, 1, 2]


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_shards_keep_awkward_names(tmp_path, suffix):
    names = ["a/b", "a%2Fb", "a%252Fb", "/", "100%", "../x", "c\\d", "é/ü", "a.b/c.npy"]
    tensors = {name: np.full(1, i) for i, name in enumerate(names)}
    for size in 8, 40:
        achar.export(tensors, tmp_path / f"m.{suffix}", shard_size=size)
        with achar.open(tmp_path) as archive:
            assert dict(archive) == tensors


@pytest.mark.parametrize("names", [["x" * 2000], ["x", "x.npy"]])
def test_a_name_that_an_npz_shard_would_change_is_refused(tmp_path, names):
    with pytest.raises(achar.SaveError, match="cannot hold the name"):
        achar.export({name: np.ones(1) for name in names}, tmp_path / "m.npz", shard_size=100)
    assert not os.listdir(tmp_path)
