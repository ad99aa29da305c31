"""`python -m achar`, and the compressed files that only it reads."""

import bz2
import io
import json
import lzma
import pickle
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import achar

PROGRAM = [Path(sys.executable).with_name("achar")]
MODULE = [sys.executable, "-m", "achar"]
COMPRESSORS = {
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "lzma": partial(lzma.compress, format=lzma.FORMAT_ALONE),
}
STATE = {"w": np.arange(12.0).reshape(3, 4), "step": 7}


def run(program, *arguments):
    result = subprocess.run([*program, *arguments], capture_output=True, text=True)
    return result.returncode, result.stdout, result.stderr


def saved():
    achar.save(STATE, file := io.BytesIO())
    return file.getvalue()


def test_the_commands_are_those_of_the_program(tmp_path):
    achar.save(STATE, a := tmp_path / "a.npz")
    achar.save(STATE | {"step": 8}, b := tmp_path / "b\udcff.npz")
    for status, arguments in enumerate([["ls", a, "--json"], ["diff", a, b], ["show", a, "-x"]]):
        assert run(MODULE, *arguments) == (result := run(PROGRAM, *arguments))
        assert result[0] == status
    assert {"convert", "check", "resume"} <= set(run(MODULE, "--help")[1].split())


@pytest.mark.parametrize("name", COMPRESSORS)
def test_a_compressed_file_is_read(name):
    data = COMPRESSORS[name](saved())
    loaded = achar.load(io.BytesIO(data))
    assert (loaded["w"].tolist(), loaded["step"]) == (STATE["w"].tolist(), 7)
    with pytest.raises(achar.CorruptError, match=f"<BytesIO>: the {name} data is damaged"):
        achar.open(io.BytesIO(data[:-20]))
    with pytest.raises(achar.LoadError, match="compressed twice"):
        achar.open(io.BytesIO(COMPRESSORS[name](data)))


@pytest.mark.parametrize("name", ["bzip2", "xz"])
def test_every_stream_is_read_and_checked(name):
    first, second = (COMPRESSORS[name](pickle.dumps([step])) for step in (1, 2))
    assert achar.load(io.BytesIO(first + bytes(4) + second + bytes(4))) == [[1], [2]]
    for damaged in second[:12] + bytes(8) + second[20:], second[:-1], b"X" + second[1:]:
        with pytest.raises(achar.CorruptError, match=f"the {name} data is damaged"):
            achar.load(io.BytesIO(first + damaged))


def test_a_compressed_file_is_neither_replaced_nor_sent_to_repair(tmp_path):
    (path := tmp_path / "state.xz").write_bytes(lzma.compress(saved()))
    assert "would lose its compression" in run(MODULE, "convert", "--in-place", path)[2]
    with pytest.raises(achar.CorruptError, match="ZIP end record is missing") as caught:
        achar.open(io.BytesIO(lzma.compress(saved()[:-30])))
    assert "repair" not in str(caught.value)


def test_other_compressed_contents_are_named(tmp_path):
    with tarfile.open(path := tmp_path / "files.tar.bz2", "w:bz2") as archive:
        archive.add(__file__, "file")
    with pytest.raises(achar.LoadError, match="inside the bzip2 data: .* a tar archive"):
        achar.open(path)
    path.write_bytes(bz2.compress(json.dumps({"weight_map": {"w": path.name}}).encode()))
    with pytest.raises(achar.LoadError, match="compressed index"):
        achar.open(path)


def test_the_program_refers_to_python_and_shows_no_secret(tmp_path):
    (path := tmp_path / "state.xz").write_bytes(lzma.compress(saved()))
    status, _, message = run(PROGRAM, "show", path, "s3://key:secret@bucket/it's?token=secret")
    assert status == 2
    assert message.endswith(f"Python: python -m achar show {path} 's3://bucket/it'\\''s'\n")
    assert "in place of `achar`" in run(PROGRAM, "show", path, "long" * 200)[2]
    assert json.loads(run(MODULE, "info", "--json", path)[1])["file_bytes"] == path.stat().st_size
