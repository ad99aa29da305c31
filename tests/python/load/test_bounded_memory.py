"""A reader that runs nothing keeps to its limit on memory, and the command ends without memory."""

import gzip
import json
import os
import resource
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

import achar

PROGRAM = Path(sys.executable).with_name("achar")
REFUSAL = "more memory than the limit of .* ACHAR_MEMORY_MIB"


def lists(count):
    return b"\x80\4](" + b"]" * count + b"e."


def npy(data):
    head = b"{'descr': '|u1', 'fortran_order': False, 'shape': (%d,), }" % len(data)
    return b"\x93NUMPY\1\0\x76\0" + head.ljust(117) + b"\n" + data


def write_archive(path, pickle=b"N.", metadata="{}"):
    own = {"pickle": "__achar__/pickle.npy", "checksums": "__achar__/checksums.npy"}
    manifest = json.dumps({"format": "achar", "version": 1, "requires": [], "tensors": [], **own})
    members = npy(f'{manifest[:-1]}, "metadata": {metadata}}}'.encode()), npy(pickle)
    blocks = [m[i : i + 2**20] for m in members if len(m) > 2**20 for i in range(0, len(m), 2**20)]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("__achar__/manifest.npy", members[0])
        file.writestr(own["pickle"], members[1])
        sums = b"".join(struct.pack("<I", zlib.crc32(block)) for block in blocks)
        file.writestr(own["checksums"], npy(sums), zipfile.ZIP_STORED)


def write_torch(path, pickle):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a/data.pkl", pickle)


def write_gzip(path, pickle):
    path.write_bytes(gzip.compress(pickle))


def run_capped(folder, mebibytes, *arguments, program=(PROGRAM,)):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (mebibytes << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    options = {"capture_output": True, "text": True, "preexec_fn": cap}
    return subprocess.run([*program, *arguments], cwd=folder, **options)


@pytest.mark.memory
def test_a_small_file_is_refused_within_the_default_limit(tmp_path):
    write_torch(tmp_path / "a.pt", lists(16_000_000))
    assert (tmp_path / "a.pt").stat().st_size < 17_000
    done = run_capped(tmp_path, 400, "ls", "a.pt")
    assert done.returncode == 2
    assert "a.pt: reading it needs more memory than the limit of 384 MiB" in done.stderr


@pytest.mark.memory
@pytest.mark.parametrize("write", [write_archive, write_torch, write_gzip])
def test_every_reader_keeps_to_the_limit_until_it_is_lifted(write, tmp_path, monkeypatch):
    write(path := tmp_path / "a", lists(300_000))
    write(tmp_path / "b", lists(1))
    monkeypatch.setenv("ACHAR_MEMORY_MIB", "4")
    for call in "info a", "diff a b", "convert a c.npz --dtype float16", "convert a c.pt":
        done = run_capped(tmp_path, 12, *call.split())
        assert (done.returncode, done.stdout) == (2, "")
        assert "ACHAR_MEMORY_MIB" in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]
    with pytest.raises(achar.LoadError, match=REFUSAL) as caught:
        achar.open(path).value("0")
    assert not isinstance(caught.value, achar.CorruptError)

    monkeypatch.setenv("ACHAR_MEMORY_MIB", "100")
    assert run_capped(tmp_path, 110, "info", "a").returncode == 0
    assert achar.open(path).value("0") == []


def test_compressed_metadata_counts(tmp_path, monkeypatch):
    write_archive(path := tmp_path / "a.npz", metadata=json.dumps({"a": [[]] * 100_000}))
    monkeypatch.setenv("ACHAR_MEMORY_MIB", "4")
    with pytest.raises(achar.LoadError, match=REFUSAL):
        len(achar.open(path).metadata)


def test_a_shard_counts_once_under_all_of_its_names(tmp_path, monkeypatch):
    write_torch(tmp_path / "0.pt", lists(20_000) + os.urandom(5000))
    for i in range(1, 40):
        os.link(tmp_path / "0.pt", tmp_path / f"{i}.pt")
    index = tmp_path / "model.bin.index.json"
    index.write_text(json.dumps({"weight_map": {f"w{i}": f"{i}.pt" for i in range(40)}}))
    monkeypatch.setenv("ACHAR_MEMORY_MIB", "4")
    with pytest.raises(achar.LoadError, match=REFUSAL):
        achar.open(index)


@pytest.mark.parametrize("compress", [True, "floats"])
def test_our_own_files_load_whatever_the_limit(compress, tmp_path, monkeypatch):
    obj = {"log": [[] for _ in range(100_000)], "blank": bytes(5_000_000)}
    achar.save(obj, tmp_path / "a.npz", compress=compress, metadata={"note": "x" * 2_000_000})
    monkeypatch.setenv("ACHAR_MEMORY_MIB", "1")
    assert achar.load(tmp_path / "a.npz") == obj


def test_a_run_of_equal_numbers_takes_little(tmp_path, command, monkeypatch):
    achar.save({"x": [0.5] * 1_000_000, "zeros": [0.0, -0.0]}, tmp_path / "a.npz", compress=True)
    monkeypatch.setenv("ACHAR_MEMORY_MIB", "38")  # A tenth of the default, for a tenth of the list.
    values = json.loads(command("info", "--json", "a.npz").stdout)["values"]
    assert str(values) == "{'x': '<1000000 items>', 'zeros': [0.0, -0.0]}"


@pytest.mark.memory
def test_a_failed_allocation_ends_the_command(tmp_path):
    log = [{"step": i, "loss": i / 3} for i in range(200_000)]
    achar.save({"w": np.ones(2), "log": log}, tmp_path / "a.npz")
    achar.save({"w": np.ones(2)}, tmp_path / "b.npz")
    before = (tmp_path / "b.npz").read_bytes()
    for program, call in [
        ([PROGRAM], "info a.npz"),
        ([PROGRAM], "diff --json a.npz b.npz"),
        ([PROGRAM], "convert a.npz c.safetensors"),
        ([PROGRAM], "convert --in-place --dtype float16 a.npz b.npz"),
        ([sys.executable, "-m", "achar"], "info a.npz"),
    ]:
        done = run_capped(tmp_path, 24, *call.split(), program=program)
        assert (done.returncode, done.stdout) == (2, ""), call
        assert done.stderr.endswith("out of memory\n") and done.stderr.count("\n") == 1
    assert (tmp_path / "b.npz").read_bytes() == before
    assert not list(tmp_path.glob(".*"))
