"""`achar repair` on files that the real libraries wrote, read back by those libraries."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch

import achar

TENSORS = {name: torch.full((300, 1000), float(i + 1)) for i, name in enumerate("abc")}
ARRAYS = {name: tensor.numpy() for name, tensor in TENSORS.items()}


def save_without_checksums(path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(TENSORS, path)
    finally:
        torch.serialization.set_crc32_options(True)


FORMATS = {
    "achar.npz": (lambda path: achar.save(TENSORS, path), np.load),
    "numpy.npz": (lambda path: np.savez(path, **ARRAYS), np.load),
    "zip.pt": (lambda path: torch.save(TENSORS, path), torch.load),
    "unchecked.pt": (save_without_checksums, torch.load),
    "legacy.pt": (
        lambda path: torch.save(TENSORS, path, _use_new_zipfile_serialization=False),
        torch.load,
    ),
    "x.safetensors": (
        lambda path: safetensors.torch.save_file(TENSORS, path),
        safetensors.torch.load_file,
    ),
}


def middle_of(name, content):
    return content.index(ARRAYS[name][0].tobytes()) + 600_000


def flip(path, locate):
    content = bytearray(path.read_bytes())
    content[locate(content)] ^= 1
    path.write_bytes(content)


def repair(command, source, output):
    before = source.read_bytes()
    done = command("repair", "--json", "--force", source, output)
    assert source.read_bytes() == before
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["lost"]), done.stderr
    return report


def check_holds(loaded, names):
    assert [name for name in ARRAYS if name in loaded] == names
    for name in names:
        np.testing.assert_array_equal(loaded[name], ARRAYS[name])


@pytest.mark.parametrize("file", FORMATS)
def test_a_whole_file_loses_nothing_and_a_cut_one_its_last_tensor(file, command, tmp_path):
    save, load = FORMATS[file]
    source, output = tmp_path / file, tmp_path / f"fixed-{file}"
    save(source)
    assert repair(command, source, output)["lost"] == []
    check_holds(load(output), ["a", "b", "c"])

    content = source.read_bytes()
    last = max(ARRAYS, key=lambda name: middle_of(name, content))
    source.write_bytes(content[: middle_of(last, content)])
    report = repair(command, source, output)
    assert report["tensors"] == 2
    assert [loss["name"] for loss in report["lost"] if loss["name"]] == [last]
    check_holds(load(output), [name for name in ARRAYS if name != last])


@pytest.mark.parametrize("file", ["achar.npz", "numpy.npz", "zip.pt"])
def test_a_flipped_bit_loses_one_tensor(file, command, tmp_path):
    FORMATS[file][0](tmp_path / file)
    flip(tmp_path / file, lambda content: middle_of("b", content))
    done = command("repair", file, "fixed.safetensors")
    assert done.returncode == 1
    assert done.stdout.startswith("lost: b: ")
    check_holds(safetensors.torch.load_file(tmp_path / "fixed.safetensors"), ["a", "c"])


@pytest.mark.parametrize("file", ["achar.npz", "numpy.npz", "zip.pt"])
def test_a_missing_end_record_loses_nothing(file, command, tmp_path):
    source = tmp_path / file
    FORMATS[file][0](source)
    source.write_bytes(source.read_bytes()[:-30])
    assert repair(command, source, "fixed")["lost"] == []
    check_holds(FORMATS[file][1](tmp_path / "fixed"), ["a", "b", "c"])


def test_a_repaired_archive_keeps_its_object(command, tmp_path):
    source, output = tmp_path / "run.npz", tmp_path / "fixed.npz"
    achar.save({"epoch": 7, **TENSORS, "row": TENSORS["c"][1]}, source, metadata={"note": "kept"})
    flip(source, lambda content: middle_of("b", content))
    assert [loss["name"] for loss in repair(command, source, output)["lost"]] == ["b"]
    with pytest.raises(achar.LoadError, match="'b'"):
        achar.load(output)
    loaded = achar.load(output, missing="placeholder")
    assert loaded["epoch"] == 7
    assert not isinstance(loaded["b"], torch.Tensor)
    assert loaded["row"].data_ptr() == loaded["c"][1].data_ptr()
    with achar.open(output) as archive:
        assert archive.metadata == {"note": "kept"}


@pytest.mark.parametrize(("mark", "lost"), [(b'"tensors"', "manifest"), (b"epoch", "saved object")])
def test_tensors_outlive_the_manifest_and_the_pickle(mark, lost, command, tmp_path):
    source = tmp_path / "run.npz"
    achar.save({"epoch": 7, **TENSORS, "dense/50%": np.ones(1)}, source)
    flip(source, lambda content: content.index(mark))
    assert lost in str(repair(command, source, "fixed.npz")["lost"])
    check_holds(achar.load(tmp_path / "fixed.npz"), ["a", "b", "c"])
    assert "dense%2F50%25" in np.load(tmp_path / "fixed.npz")


def test_what_cannot_be_repaired_writes_nothing(command, tmp_path):
    source = tmp_path / "run.pt"
    torch.save(TENSORS, source)
    (tmp_path / "link.pt").symlink_to(source)
    assert command("repair", source, "link.pt").returncode == 2
    assert command("repair", "missing.pt", "fixed.pt").returncode == 2
    source.write_bytes(source.read_bytes()[:100])
    assert repair(command, source, "fixed.pt")["output"] is None
    source.write_text("<html>")
    done = command("repair", source, "fixed.pt")
    assert (done.returncode, "HTML" in done.stderr) == (2, True)
    assert not (tmp_path / "fixed.pt").exists()
