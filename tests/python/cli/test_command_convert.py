"""`achar convert` on files that need no torch."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import achar

PROGRAM = Path(sys.executable).with_name("achar")


@pytest.fixture
def convert(command):
    def run(*arguments):
        done = command("convert", "--json", "--force", *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def names_in(path):
    with achar.open(path) as archive:
        return list(archive)


def numbered(names):
    return {name: np.full(2, i, "f4") for i, name in enumerate(names)}


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "pt"])
def test_values_survive_any_layout(convert, command, tmp_path, suffix):
    grid = np.arange(24).reshape(2, 3, 4)
    arrays = {
        "odd": np.arange(3, dtype="u1"),
        "big/endian%": grid.astype(">i4"),
        "fortran": np.asfortranarray(grid.astype("f2")),
        "complex": np.array(1 + 2j, ">c8"),
        "empty": np.zeros((0, 2)),
        "mask": grid > 5,
    }
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    assert convert("a.npz", f"b.{suffix}")["tensors"] == len(arrays)
    assert command("diff", "a.npz", f"b.{suffix}").returncode == 0
    convert(f"b.{suffix}", "c.safetensors")
    back = load_file(tmp_path / "c.safetensors")
    assert back.keys() == arrays.keys()
    for name, array in arrays.items():
        assert back[name].dtype == array.dtype.newbyteorder("=")
        np.testing.assert_array_equal(back[name], array)


def test_it_says_what_it_leaves_behind(convert, command, tmp_path):
    weight = np.ones(3)
    saved = {"a": weight, "b": weight, "epoch": 3, "schedule": lambda step: step}
    achar.save(saved, tmp_path / "a.npz", metadata={"note": "hello", "size": [1]})
    left = convert("a.npz", "b.safetensors")["left_behind"]
    assert (left["values"], len(left["code"])) == (["epoch"], 1)
    assert "1 plain value: epoch" in command("convert", "a.npz", "c.safetensors").stdout
    with safe_open(tmp_path / "b.safetensors", "np") as file:
        assert file.keys() == ["a", "b"]
        assert file.metadata() == {"format": "pt", "note": "hello", "size": "[1]"}
    assert convert("a.npz", "b.pt")["left_behind"]["metadata"] == ["note", "size"]

    convert("a.npz", "b.npz", "--weights-only", "--compress")
    back = achar.load(tmp_path / "b.npz")
    assert list(back) == ["a", "b"]
    assert np.shares_memory(back["a"], back["b"])
    assert b"lambda" not in (tmp_path / "b.npz").read_bytes()


def test_what_a_format_cannot_hold(convert, command, tmp_path):
    np.savez(tmp_path / "a.npz", w=np.ones(2), words=np.array(["a"]), config=np.array({}))
    for output in ("b.pt", "b.safetensors"):
        done = command("convert", "a.npz", output)
        assert done.returncode == 2
        assert "'words'" in done.stderr
    left = convert("a.npz", "b.safetensors", "--exclude", "words")["left_behind"]
    assert left["tensors"] == ["words", "config"]
    convert("a.npz", "b.npz")
    assert np.load(tmp_path / "b.npz")["words"].tolist() == ["a"]


@pytest.mark.parametrize(
    ("before", "options", "after"),
    [
        ("module._orig_mod.a _orig_mod.module.b", "--unwrap", "a b"),
        ("h.0._orig_mod.w my_orig_mod.w", "--unwrap", "h.0.w my_orig_mod.w"),
        ("module.a.module.w module.submodule.w", "--unwrap", "a.module.w submodule.w"),
        ("_orig_mod.module.w _orig_mod.b", "--unwrap", "module.w b"),
        ("module.w n_averaged", "--unwrap", "module.w n_averaged"),
        ("state_dict.module.w best", "--unwrap", "state_dict.w best"),
        ("encoder.module.w best", "--unwrap", "encoder.module.w best"),
        ("net.a net.b other.net.c", "--strip-prefix net.", "a b other.net.c"),
        ("net.a net_ema.a", "--strip-prefix net", "a net_ema.a"),
        ("net.module.a step", "--strip-prefix net. --unwrap", "a step"),
        ("module.net.a module.b", "--strip-prefix net. --unwrap", "a b"),
        ("net.a net.b c", "--select net.* --strip-prefix net.", "a b"),
        ("module.a module.b module.c", "--unwrap --select a --select *.c", "a c"),
        ("a.w a.b x[0]", "--select a.* --select x[0] --exclude *.b", "a.w x[0]"),
    ],
)
@pytest.mark.parametrize("output", ["b.safetensors", "a.npz"])
def test_names(convert, tmp_path, before, options, after, output):
    achar.save(numbered(before.split()), tmp_path / "a.npz")
    convert("a.npz", output, *options.split())
    assert names_in(tmp_path / output) == list(achar.load(tmp_path / output)) == after.split()


@pytest.mark.parametrize("output", ["b.safetensors", "a.npz"])
@pytest.mark.parametrize(
    ("name", "option"),
    [("_orig_mod.w", "--unwrap"), ("module.w", "--unwrap"), ("x.w", "--strip-prefix=x.")],
)
def test_names_that_would_collide_are_an_error(command, tmp_path, name, option, output):
    achar.save(numbered([name, "w"]), tmp_path / "a.npz")
    done = command("convert", "a.npz", output, option)
    assert done.returncode == 2
    assert f"collide: '{name}' and 'w'" in done.stderr
    assert os.listdir(tmp_path) == ["a.npz"]
    assert names_in(tmp_path / "a.npz") == [name, "w"]


def test_an_unchanged_archive_is_the_same_file(convert, tmp_path):
    base = np.arange(24.0).reshape(2, 3, 4)
    other = np.arange(10)
    saved = {
        "views": [base[0], base, base[::-1, 1], other[:6], other[3:]],
        "permuted": base.copy().transpose(1, 0, 2),
        "a/b": np.broadcast_to(np.ones(1), (1 << 20, 1 << 20)),
        "f": lambda: base,
    }
    achar.save(saved, tmp_path / "a.npz", metadata={"k": 1})
    assert convert("a.npz", "b.npz")["weights_only"] is False
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()


def test_an_archive_keeps_its_code_through_every_option(convert, run_script):
    run_script("""
        import dataclasses, numpy as np, achar
        @dataclasses.dataclass
        class Run:
            weights: dict
            spare: np.ndarray
            def total(self): return sum(w.sum() for w in self.weights.values())
        base = np.arange(6.0)
        run = Run({"module.a": base, "module.b": base[2:4]}, np.ones(2))
        run.me = run
        saved = {"junk": np.ones(5), "run": run, "count": np.arange(2), "f": lambda: run.total()}
        achar.save(saved, "a.npz", metadata={"k": 1})
    """)
    convert("a.npz", "a.npz", "--unwrap", "--dtype", "float16", "--exclude", "junk")
    convert("a.npz", "b.npz", "--exclude", "run.spare")
    run_script("""
        import numpy as np, pytest, achar
        saved = achar.load("a.npz", trust=True)
        assert list(saved) == ["run", "count", "f"] and saved["f"]() == 20
        run = saved["run"]
        assert run.me is run and list(run.weights) == ["a", "b"]
        assert run.weights["a"].dtype == "f2" and saved["count"].dtype == int
        assert np.shares_memory(*run.weights.values())
        assert achar.open("a.npz").metadata == {"k": 1}
        with pytest.raises(achar.LoadError, match="run.spare"):
            achar.load("b.npz", trust=True)
        assert achar.load("b.npz", trust=True, missing="placeholder")["f"]() == 20
    """)


@pytest.mark.parametrize("name", ["model.pt", "model"])
def test_a_file_that_replaces_itself_keeps_its_format(convert, tmp_path, name):
    achar.save({"module.w": np.ones(1), "epoch": 3}, tmp_path / name)
    convert(name, f"./{name}", "--unwrap")
    assert achar.load(tmp_path / name) == {"w": 1, "epoch": 3}


def test_replacing_the_input_loses_nothing_unasked(convert, command, tmp_path):
    np.savez(tmp_path / "objects.npz", w=np.ones(2), config=np.array({}))
    with (tmp_path / "two.npz").open("wb") as file:
        np.save(file, np.ones(2))
        np.save(file, np.zeros(2))
    for name, words in (("objects.npz", "lose 'config'"), ("two.npz", "lose the 144 bytes")):
        before = (tmp_path / name).read_bytes()
        done = command("convert", name, name, "--dtype", "float16")
        assert (done.returncode, (tmp_path / name).read_bytes()) == (2, before)
        assert words in done.stderr
    assert "last 144 bytes" in convert("two.npz", "one.npz")["notes"][0]
    assert convert("objects.npz", "objects.npz", "--exclude", "config")["tensors"] == 1


def test_a_prefix_can_take_a_level_of_nesting_away(convert, tmp_path):
    saved = {"state": numbered(["net.a", "net.b"]), "epoch": 3}
    achar.save(saved, tmp_path / "a.npz")
    convert("a.npz", "b.npz", "--strip-prefix", "state.net.")
    assert list(achar.load(tmp_path / "b.npz")) == ["epoch", "a", "b"]
    convert("a.npz", "b.npz", "--strip-prefix", "net.")
    assert list(achar.load(tmp_path / "b.npz")["state"]) == ["a", "b"]
    assert names_in(tmp_path / "b.npz") == ["state.a", "state.b"]
    assert convert("a.npz", "b.npz", "--strip-prefix", "x")["notes"] == ["no name starts with 'x'"]


def test_a_field_of_a_record_can_be_cast(convert, tmp_path):
    records = np.array([(1, 1.5), (2, 2.5), (3, -3.5)], "u1,>f4")
    achar.save({"records": records, "field": records["f1"]}, tmp_path / "a.npz")
    convert("a.npz", "a.npz", "--dtype", "bf16")
    back = achar.load(tmp_path / "a.npz")
    assert back["field"].dtype == ml_dtypes.bfloat16
    assert back["field"].tolist() == back["records"]["f1"].tolist() == [1.5, 2.5, -3.5]


@pytest.mark.parametrize("suffix", ["safetensors", "bin", "npz"])
def test_shards_and_back(convert, command, tmp_path, suffix):
    sizes = {"a": 400, "b/%": 600, "c": 1500, "d": 1}
    save_file(
        {name: np.ones(size, "u1") for name, size in sizes.items()}, tmp_path / "a.safetensors"
    )
    (tmp_path / "out").mkdir()
    index = convert("a.safetensors", f"out/model.{suffix}", "--shard-size", "1kB")["output"]
    files = [f"model-0000{number}-of-00003.{suffix}" for number in (1, 1, 2, 3)]
    assert json.loads((tmp_path / index).read_text()) == {
        "metadata": {"total_size": 2501},
        "weight_map": dict(zip(sizes, files, strict=True)),
    }
    assert len(os.listdir(tmp_path / "out")) == 4
    convert("out", "b.safetensors")
    assert command("diff", "a.safetensors", "b.safetensors").returncode == 0


@pytest.mark.parametrize(
    "output", ["b.pt", "b.npz", "b.safetensors", "b.safetensors --shard-size 1"]
)
def test_a_full_disk_leaves_nothing(tmp_path, output):
    np.savez(tmp_path / "a.npz", small=np.ones(1), large=np.ones(1 << 16))
    done = subprocess.run(
        [PROGRAM, "convert", "--force", "a.npz", *output.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16)),
    )
    assert done.returncode == 2
    assert "File too large" in done.stderr
    assert os.listdir(tmp_path) == ["a.npz"]


@pytest.mark.parametrize(("count", "size"), [(1, 1 << 50), (64, 1 << 29)])
def test_expansion_is_refused(command, tmp_path, count, size):
    views = [np.broadcast_to(np.ones(1, "u1"), size) for _ in range(count)]
    achar.save(views, tmp_path / "a.npz")
    assert command("ls", "a.npz").returncode == 0
    for call in (["convert", "a.npz", "b.safetensors"], ["diff", "a.npz", "a.npz"]):
        done = command(*call)
        assert done.returncode == 2
        assert "the limit on expansion is 1024 times" in done.stderr


@pytest.mark.memory
@pytest.mark.parametrize("suffix", ["npz", "safetensors", "pt"])
def test_memory_does_not_follow_the_size(tmp_path, suffix):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f8", (1 << 25,))
    subprocess.run(
        [PROGRAM, "convert", "a.npy", f"b.{suffix}", "--dtype", "bfloat16"],
        cwd=tmp_path,
        env={"ACHAR_THREADS": "1"},
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (48 << 20, 48 << 20)),
    )
    assert (tmp_path / f"b.{suffix}").stat().st_size > 1 << 26
    (tmp_path / f"b.{suffix}").unlink()
