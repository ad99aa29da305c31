"""Torch files that were zipped again, joined, filled in afterwards or edited in place."""

import io
import mmap

import pytest
import torch
from rezipping import WAYS

import achar

STATE = {"w": torch.arange(600.0), "b": torch.ones(3, dtype=torch.int16), "step": 7}


def check(found):
    torch.testing.assert_close(found, STATE, rtol=0, atol=0)


@pytest.mark.parametrize("rezip", WAYS)
def test_zipped_again(tmp_path, command, rezip):
    torch.save(STATE, tmp_path / "old.pt")
    rezip(tmp_path / "old.pt", new := tmp_path / "new.pt")
    check(achar.load(new))
    check(achar.load(new, mmap=True))
    assert command("verify", new).returncode == 0
    for verb in ("convert", "repair"):
        done = command(verb, new, tmp_path / f"{verb}.pt")
        assert done.returncode == 0 and not done.stderr
        check(torch.load(tmp_path / f"{verb}.pt"))


def test_several_in_one_open_file():
    file = io.BytesIO()
    for step, is_zip in enumerate([False, False, True, True, False]):
        torch.save(STATE | {"step": step}, file, _use_new_zipfile_serialization=is_zip)
    file.seek(0)
    assert [achar.load(file)["step"] for _ in range(5)] == [0, 1, 2, 3, 4]
    with pytest.raises(EOFError):
        achar.load(file)


def write_through_a_map(path, values):
    with torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
        mapped = torch.load(path, mmap=True)
    for key in ("w", "b"):
        mapped[key].copy_(values[key])


def test_filled_after_skip_data(tmp_path, command):
    with torch.serialization.skip_data():
        torch.save(STATE, path := tmp_path / "a.pt")
    write_through_a_map(path, STATE)
    check(achar.load(path))
    assert command("repair", path, tmp_path / "b.pt").returncode == 0
    check(torch.load(tmp_path / "b.pt"))
    path.write_bytes(path.read_bytes().replace(b"step", b"stop"))
    with pytest.raises(achar.CorruptError, match=r"data\.pkl"):
        achar.load(path)


def test_edited_in_place(tmp_path):
    torch.save(STATE | {"w": torch.zeros(600)}, path := tmp_path / "a.pt")
    write_through_a_map(path, STATE)
    with pytest.raises(achar.CorruptError, match="mmap=True"):
        achar.load(path)
    check(achar.load(path, mmap=True))
