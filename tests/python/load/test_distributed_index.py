"""The reader of distributed checkpoints, on folders that are put together here without torch."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import achar


def write(folder, whole, cuts, edit=None):
    """Cuts `whole` at `cuts[d]` in each dimension, and deals the parts out to two archives."""
    spans = [itertools.pairwise([0, *at, size]) for at, size in zip(cuts, whole.shape, strict=True)]
    archives, parts = [{}, {}], []
    for i, box in enumerate(itertools.product(*spans)):
        archives[i % 2][f"p{i}"] = np.array(whole[tuple(itertools.starmap(slice, box))])
        parts.append({"file": i % 2, "name": f"p{i}", "offsets": [start for start, _ in box]})
    index = {
        "format": "achar-distributed",
        "version": 1,
        "files": ["a.npz", "b.npz"],
        "tensors": {"w": {"shape": list(whole.shape), "parts": parts[::-1]}},
        "metadata": {"step": 3},
    }
    if edit:
        edit(index, parts, archives)
    for name, archive in zip(("a.npz", "b.npz"), archives, strict=True):
        achar.save(archive, folder / name, durable=False)
    (folder / "achar.index.json").write_text(json.dumps(index))


@given(st.data(), st.lists(st.integers(0, 6), max_size=4), st.sampled_from(["u1", "f4", "c16"]))
def test_any_cutting_reads_as_the_whole(tmp_path_factory, data, shape, dtype):
    folder = tmp_path_factory.mktemp("cut")
    whole = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    write(
        folder, whole, [sorted(data.draw(st.lists(st.integers(0, n), max_size=2))) for n in shape]
    )
    region = tuple(data.draw(st.slices(n)) for n in shape)
    with achar.open(folder) as archive:
        assert list(archive) == ["w"] and archive.metadata == {"step": 3}
        np.testing.assert_array_equal(archive["w"], whole, strict=True)
        np.testing.assert_array_equal(archive.slice("w")[region], whole[region])


LARGE = np.random.default_rng(0).random((1001, 7, 131))


def test_a_large_tensor_is_listed_verified_merged_and_loaded(tmp_path, command):
    write(tmp_path, LARGE, [[400], [], [1, 100]])
    assert "1001" in command("ls", ".").stdout
    assert command("verify", ".").returncode == 0
    assert command("convert", ".", "merged.npz").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "merged.npz")["w"], LARGE)
    with achar.open(tmp_path / "merged.npz") as merged:
        assert merged.metadata == {"step": 3}
    for mmap in (False, True):
        np.testing.assert_array_equal(achar.load(tmp_path, mmap=mmap)["w"], LARGE)


def test_damage_names_the_tensor_and_the_file(tmp_path, command):
    write(tmp_path, LARGE, [[], [3], []])
    damaged = bytearray((tmp_path / "b.npz").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "b.npz").write_bytes(damaged)
    verified = command("verify", ".")
    assert verified.returncode == 1 and "b.npz" in verified.stdout + verified.stderr
    with achar.open(tmp_path) as archive, pytest.raises(achar.CorruptError, match="'w'.*b.npz"):
        archive["w"]


def put(where, **changes):
    def edit(index, parts, archives):
        places = {"index": index, "w": index["tensors"]["w"], "part": parts[1], "b": archives[1]}
        places[where].update(changes)

    return edit


@pytest.mark.parametrize(
    "edit, message",
    [
        (put("index", version=2), "newer achar"),
        (put("index", files=["a.npz", "../b.npz"]), "not a file in its folder"),
        (put("index", files=["a.npz", "achar.index.json"]), "it is an index"),
        (put("index", files=["a.npz"]), "in none of the files"),
        (put("index", files=["a.npz"] * 10_001), "the limit is 10000"),
        (put("index", files=7), "index"),
        (put("w", parts=[]), "lacks its shape or its parts"),
        (put("w", shape=[5, 4]), "lack 32 of its 160 bytes"),
        (put("w", shape=[2**62, 2**62]), "2\\^63"),
        (put("part", name="other"), "in none of the files"),
        (put("part", file=2**64 - 1), "in none of the files"),
        (put("part", offsets=[0, 1]), "overlaps another"),
        (put("part", offsets=[0, 3]), "lies outside"),
        (put("part", offsets=[0, 2**64 - 1]), "lies outside"),
        (put("part", offsets=[0, -2]), "index"),
        (put("part", offsets=[0]), "number of dimensions"),
        (put("b", p1=np.zeros((2, 2), "i8")), "another type"),
    ],
)
def test_a_wrong_index_is_refused(tmp_path, edit, message):
    write(tmp_path, np.zeros((4, 4)), [[2], [2]], edit)
    with pytest.raises(achar.LoadError, match=message):
        achar.open(tmp_path)


def test_a_few_bytes_cannot_describe_a_huge_tensor(tmp_path):
    def edit(index, parts, archives):
        index["tensors"]["w"]["shape"] = [2**40]
        archives[0]["p0"] = np.broadcast_to(0.0, 2**40)

    write(tmp_path, np.zeros(1), [[]], edit)
    with pytest.raises(achar.LoadError, match="expansion"):
        achar.open(tmp_path)
