"""Folders and versions behind URLs, in fsspec's own memory store and in a store built on it."""

import itertools

import fsspec
import numpy as np
import pytest
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

import achar

WEIGHTS = {"a": np.arange(50_000), "b": np.arange(50_000) + 1}


class RangeStore(AbstractFileSystem):
    """Gives each range from whatever has that name at the time, as Azure does."""

    protocol = "ranges"
    data, etags = b"", itertools.count()

    @classmethod
    def put_bytes(cls, data):
        cls.data, cls.etag = data, next(cls.etags)

    def info(self, path):
        return {"name": path, "type": "file", "size": len(self.data), "etag": self.etag}

    def cat_file(self, path, start, end):
        return self.data[start:end]

    def _open(self, path, mode, **options):
        return AbstractBufferedFile(self, path, mode, **options)


def test_a_store_that_pins_no_version_gives_no_mixture(tmp_path):
    def put(weights):
        achar.export(weights, tmp_path / "a.safetensors")
        RangeStore.put_bytes((tmp_path / "a.safetensors").read_bytes())

    fsspec.register_implementation("ranges", RangeStore)
    put(WEIGHTS)
    with achar.open("ranges://a") as archive:
        assert np.array_equal(archive["a"], WEIGHTS["a"])
        put({name: -values for name, values in WEIGHTS.items()})
        with pytest.raises(OSError, match="was replaced"):
            archive["b"]


@pytest.mark.parametrize("shard_size", [None, 500_000])
@pytest.mark.parametrize("name", ["model", "unusual"])
def test_a_folder(tmp_path, name, shard_size):
    achar.export(WEIGHTS, tmp_path / f"{name}.safetensors", shard_size=shard_size)
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(f"{tmp_path}/", f"{url}/", recursive=True)
    for rest in ("", "/", f"/{name}.safetensors{'.index.json' if shard_size else ''}"):
        np.testing.assert_equal(achar.load(url + rest), WEIGHTS)


def test_a_folder_without_a_model(tmp_path):
    achar.save(1, f"memory://{tmp_path.name}/a.npz")
    with pytest.raises(FileNotFoundError, match="no folder with a model"):
        achar.load(f"memory://{tmp_path.name}")
