"""Pickles and joblib's dumps in the compressions that Python's standard library undoes."""

import bz2
import lzma
import pickle

import joblib
import numpy as np
import pytest

import achar

STATE = {"w": np.arange(400_000.0).reshape(2, -1) % 7, "step": 7}


def assert_holds_state(path):
    with achar.open(path) as archive:
        assert np.array_equal(archive["w"], STATE["w"])
    loaded = achar.load(path)
    assert np.array_equal(loaded["w"], STATE["w"])
    assert loaded["step"] == 7


@pytest.mark.parametrize("method", ["bz2", "xz", "lzma"])
def test_a_compressed_joblib_dump_is_read(tmp_path, method):
    joblib.dump(STATE, path := tmp_path / "dump", compress=(method, 1))
    assert_holds_state(path)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_compressed_pickle_is_read(tmp_path, protocol):
    (path := tmp_path / "pickle").write_bytes(
        lzma.compress(pickle.dumps(STATE, protocol), preset=0)
    )
    assert_holds_state(path)


def test_a_compressed_pickle_is_behind_the_gate(tmp_path):
    (path := tmp_path / "pickle").write_bytes(bz2.compress(pickle.dumps(bz2.open)))
    with pytest.raises(achar.UntrustedError, match="bz2.open"):
        achar.load(path)


def test_a_small_file_cannot_ask_for_endless_opcodes(tmp_path, monkeypatch):
    monkeypatch.setenv("ACHAR_MEMORY_MIB", "100")
    (path := tmp_path / "pickle").write_bytes(bz2.compress(b"\x80\2" + b"N0" * 2**23 + b"NN."))
    with pytest.raises(achar.LoadError, match="limit"):
        achar.open(path)
