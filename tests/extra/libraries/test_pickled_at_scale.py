"""Plain pickles of JAX's arrays, and compressed ones that are too large to keep in memory."""

import gzip
import io
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import joblib
import numpy as np
import pytest
from peak_memory import MB, peak_of

import achar
import achar.pickle


@pytest.mark.parametrize("dumps", [pickle.dumps, achar.pickle.dumps])
def test_jax_arrays_are_listed_and_load_without_trust(dumps):
    arrays = {
        "w": jnp.arange(3000.0).reshape(30, 100),
        "half": jnp.ones(2, jnp.bfloat16),
        "weak": jnp.asarray(1.5),
    }
    data = dumps(arrays)
    listed, loaded = achar.open(io.BytesIO(data)), achar.load(io.BytesIO(data))
    assert set(listed) == set(arrays)
    for name, array in arrays.items():
        assert np.array_equal(listed[name], array)
        assert np.array_equal(loaded[name], array)
        assert loaded[name].aval == array.aval


def test_a_large_compressed_dump_is_read_in_any_order(tmp_path):
    arrays = [np.arange(n, n + 1_000_003) // 7 for n in range(20)]
    joblib.dump(arrays, tmp_path / "a.gz", compress=1)
    archive = achar.open(tmp_path / "a.gz")
    with ThreadPoolExecutor(4) as pool:
        assert all(
            pool.map(lambda n: np.array_equal(archive[str(n)], arrays[n]), range(19, -1, -1))
        )
    assert np.array_equal(archive.slice("9")[500_000:500_009], arrays[9][500_000:500_009])
    loaded, peak = peak_of(achar.load, tmp_path / "a.gz")
    assert all(map(np.array_equal, loaded, arrays))
    assert peak < 200 * MB


@pytest.mark.parametrize(
    ("start", "filler", "count", "words"),
    [
        (b"N", b"20", 5, "memory"),
        (b"B" + struct.pack("<I", 180 * MB + 4000), b"00", 30, "memory"),
        (b"V", b"00", 50, "memory"),
        (b"N", b"20", 200, "inflates past the limit"),
    ],
    ids=["opcodes", "bytes", "line", "all"],
)
def test_a_bomb_is_refused(start, filler, count, words, monkeypatch):
    monkeypatch.setenv("ACHAR_MEMORY_MIB", "100")
    head, body = gzip.compress(b"\x80\4" + start + filler * 2000), gzip.compress(filler * 3 * MB)
    with pytest.raises(achar.LoadError, match=words):
        achar.open(io.BytesIO(head + body * count + gzip.compress(b".")))
