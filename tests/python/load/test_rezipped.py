"""An archive that was unzipped and zipped again is as good as before."""

import zipfile

import numpy as np
import pytest
from rezipping import WAYS, members_of, zip_members

import achar

# Two members have block checksums, and their names are not in the order in which they are written.
STATE = {
    "z": np.arange(140_000.0),
    "a/é": np.ones(270_000),
    "small": np.arange(4, dtype="i2"),
    "step": 7,
}


@pytest.fixture
def old(tmp_path):
    achar.save(STATE, tmp_path / "old.npz", metadata={"note": "kept"}, durable=False)
    return tmp_path / "old.npz"


def check(found):
    assert list(found) == list(STATE)
    assert all(np.array_equal(found[key], value) for key, value in STATE.items())


@pytest.mark.parametrize("rezip", WAYS)
def test_everything_works(tmp_path, command, old, rezip):
    rezip(old, new := tmp_path / "new.npz")
    check(achar.load(new))
    check(mapped := achar.load(new, mmap=True))
    assert mapped["z"].flags.aligned
    with achar.open(new) as archive:
        assert archive.metadata == {"note": "kept"}
    assert command("ls", new).stdout == command("ls", old).stdout
    assert command("verify", new).returncode == 0
    for verb in ("convert", "repair"):
        assert command(verb, new, tmp_path / f"{verb}.npz").returncode == 0
        check(achar.load(tmp_path / f"{verb}.npz"))


@pytest.mark.parametrize("rezip", WAYS)
def test_damage_is_still_found(tmp_path, command, old, rezip):
    rezip(old, new := tmp_path / "new.npz")
    with zipfile.ZipFile(new) as archive:
        (info,) = (each for each in archive.infolist() if f"/{each.filename}".endswith("/z.npy"))
    data = bytearray(new.read_bytes())
    data[info.header_offset + info.compress_size // 2] ^= 1
    new.write_bytes(data)
    with pytest.raises(achar.CorruptError, match="'z"):
        achar.load(new)
    assert command("verify", new).returncode == 1
    done = command("repair", new, tmp_path / "fixed.npz")
    assert done.returncode == 1 and done.stdout.count("lost: ") == 1 and "lost: z" in done.stdout
    assert achar.load(tmp_path / "fixed.npz", missing="placeholder")["step"] == 7


@pytest.mark.parametrize("change", ["edit", "remove", "add"])
def test_a_change_while_it_was_unzipped_is_found(tmp_path, old, change):
    members = members_of(old)
    if change == "edit":
        members["z.npy"] = members["z.npy"][:-1] + b"!"
    elif change == "remove":
        del members["small.npy"]
    else:
        members["more.npy"] = members["small.npy"]
    zip_members(tmp_path / "new.npz", dict(sorted(members.items())))
    with pytest.raises(achar.CorruptError, match=r"(z|small|more)\.npy"):
        achar.load(tmp_path / "new.npz")


@pytest.mark.parametrize("back", [18, 16, 14, 22 + len("__achar__/checksums.npy") + 12])
def test_a_flipped_disk_number_is_damage(tmp_path, command, old, back):
    data = bytearray(old.read_bytes())
    data[-back] ^= 1
    old.write_bytes(data)
    assert command("verify", old).returncode == 1
    command("repair", old, tmp_path / "fixed.npz")
    check(achar.load(tmp_path / "fixed.npz"))


def test_a_step_that_was_zipped_again_keeps_its_packs(tmp_path):
    store = achar.Checkpoints(tmp_path, keep=2, incremental=True)
    store.save(STATE, 1)
    zip_members(store.path(1), dict(sorted(members_of(store.path(1)).items())))
    store.save({"w": np.ones(3)}, 2)
    check(achar.load(store.path(1)))


def test_a_repaired_file_of_numpy_keeps_its_keys(tmp_path, command):
    arrays = {"dense/kernel": np.asfortranarray(np.arange(6.0).reshape(2, 3)), "50%": np.array("é")}
    np.savez(path := tmp_path / "a.npz", **arrays)
    path.write_bytes(path.read_bytes()[:-30])
    assert command("repair", path, "b.npz").returncode == 0
    with np.load(tmp_path / "b.npz") as found:
        np.testing.assert_equal(dict(found), arrays)
