"""What a file only refers to is checked when it comes back."""

import os
import shutil

import numpy as np
import pytest

import achar


@pytest.fixture
def store(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    np.save("tokens.npy", np.arange(600_000).reshape(-1, 6))
    return achar.Checkpoints("store")


def mapped():
    tokens = np.load("tokens.npy", mmap_mode="r")
    return {"all": tokens, "part": tokens[::-2, 1:3], "plain": np.asarray(tokens).view("u4")[5]}


def change_one_token():
    with open("tokens.npy", "r+b") as file:
        file.seek(3_000_001)
        file.write(b"x")


def bytes_read():
    with open("/proc/self/io") as file:
        return int(file.readline().split()[1])


def test_a_read_only_map_is_a_reference(store):
    store.save(saved := mapped(), 1)
    before = bytes_read()
    store.save(store.resume(trust=True)[0], 2)
    assert bytes_read() - before < 2_000_000
    assert os.path.getsize(store.path(2)) < 50_000
    for name, array in store.resume(trust=True)[0].items():
        assert type(array) is type(saved[name]) and not array.flags.writeable
        assert array.dtype == saved[name].dtype and np.array_equal(array, saved[name])
    with pytest.raises(achar.UntrustedError, match="other files"):
        store.resume(trust=["achar._rebuild.array_mapped", "achar._rebuild.file_checked"])


def test_only_the_content_of_the_file_counts(store):
    store.save(mapped(), 1)
    shutil.copytree(".", "../copy")
    change_one_token()
    with pytest.raises(achar.LoadError, match=r"tokens\.npy.*other content"):
        store.resume(trust=True)
    with pytest.raises(achar.LoadError):
        store.restore(mapped())
    os.remove("tokens.npy")
    with pytest.raises(achar.LoadError, match=r"tokens\.npy.*is gone"):
        store.resume(trust=True)
    os.chdir("../copy")
    moved = achar.Checkpoints("store")
    assert moved.resume(trust=True)[0]["all"][-1, -1] == 599_999
    tokens = (live := mapped())["all"]
    assert moved.restore(live) == 1 and live["all"] is tokens


def test_other_maps_are_stored_as_values(store):
    replaced, writable = mapped()["all"], np.load("tokens.npy", mmap_mode="c")
    achar.save(replaced, "whole.npz")
    store.save(writable, 1)
    np.save("other.npy", np.zeros_like(writable))
    os.replace("other.npy", "tokens.npy")
    store.save(replaced, 2)
    for path in ("whole.npz", store.path(1), store.path(2)):
        assert achar.load(path)[-1, -1] == 599_999


def test_a_pickled_map_keeps_its_class(store):
    copy = achar.pickle.loads(achar.pickle.dumps(np.load("tokens.npy", mmap_mode="r+")[1:3]))
    copy[0, 0] += 1
    copy.flush()
    assert type(copy) is np.memmap and copy[0, 0] == 7 and np.load("tokens.npy")[1, 0] == 6


def test_an_external_array_is_checked(store):
    table = np.arange(6.0).reshape(2, 3)
    store.save({"table": table}, 1, external={"t": table})
    assert store.resume(external={"t": np.asfortranarray(table)})
    others = {"other values": table + 1, r"\[3, 2\]": table.T, "float32": table.astype("f4")}
    for reason, other in {**others, "fewer": "a name"}.items():
        with pytest.raises(achar.LoadError, match=rf"external\['t'\].*{reason}"):
            store.resume(external={"t": other})
    with pytest.raises(achar.LoadError, match="other values"):
        store.restore({"table": table + 1})
    assert store.resume(external={"t": None})[0] == {"table": None}
