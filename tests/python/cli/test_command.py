"""The command as a whole, and the commands that only read."""

import collections
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import achar

COMMANDS = ("ls", "info", "show", "log", "verify", "diff", "convert")
PROGRAM = Path(sys.executable).with_name("achar")


def report(done, status=0):
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def flip(path, marker):
    data = bytearray(path.read_bytes())
    data[data.index(marker)] ^= 1
    path.write_bytes(data)


def test_help_and_version(command):
    assert command("--version").stdout == f"achar {achar.__version__}\n"
    overview = command("--help")
    assert overview.returncode == 0
    for name in COMMANDS:
        assert f"\n  {name} " in overview.stdout
        done = command(name, "--help")
        assert done.returncode == 0
        assert done.stdout.startswith(f"usage: achar {name} ")
        assert "--json" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "usage"),
        (["frob"], "no command 'frob'"),
        (["ls"], "usage: achar ls"),
        (["ls", "a.npy", "a.npy"], "usage: achar ls"),
        (["ls", "--frob", "a.npy"], "no option --frob"),
        (["ls", "-xy", "a.npy"], "no option -x"),
        (["ls", "gone.npy"], "No such file"),
        (["show", "a.npy", "arr"], "there is 'arr_0'"),
        (["show", "a.npy", "arr_0", "--count", "-1"], "whole number"),
        (["diff", "a.npy", "a.npy", "--atol"], "--atol needs a value"),
        (["diff", "a.npy", "a.npy", "--rtol", "-1"], "not negative"),
        (["convert", "a.npy", "b.h5"], ".safetensors"),
        (["convert", "a.npy", "b.pt", "--dtype", "int8"], "floating-point"),
        (["convert", "a.npy", "b.pt", "--shard-size", "5 parsecs"], "500MB"),
        (["convert", "a.npy", "b.pt", "--compress"], "only an .npz"),
        (["convert", "a.npy", "b.pt", "--select", "x*"], "matches 'x*'"),
        (["convert", "a.npy", "nowhere/b.pt"], "No such file"),
    ],
)
def test_what_cannot_be_done_is_status_2(command, tmp_path, arguments, words):
    np.save(tmp_path / "a.npy", np.ones(2))
    done = command(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert os.listdir(tmp_path) == ["a.npy"]


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><title>404</title>", "HTML"),
    ],
)
def test_a_foreign_file_is_named(command, tmp_path, contents, words):
    (tmp_path / "model.pt").write_bytes(contents)
    for name in ("ls", "info", "verify"):
        done = command(name, "model.pt")
        assert done.returncode == 2
        assert words in done.stderr


def test_ls_lists_every_name_and_its_tie(command, tmp_path):
    weight = np.zeros((3, 4), "f4")
    achar.save({"embed": weight, "head": weight, "row": weight[1]}, tmp_path / "a.npz")
    rows = report(command("ls", "--json", "a.npz"))
    common = {"dtype": "float32", "device": "cpu", "absent": False}
    assert rows == [
        {"name": "embed", "shape": [3, 4], "nbytes": 48, "tied_to": None, **common},
        {"name": "head", "shape": [3, 4], "nbytes": 48, "tied_to": "embed", **common},
        {"name": "row", "shape": [4], "nbytes": 16, "tied_to": None, **common},
    ]
    assert command("ls", "a.npz").stdout.splitlines() == [
        "embed  float32  [3, 4]      48 B",
        "head   float32  [3, 4]      48 B  tied to embed",
        "row    float32  [4]         16 B",
    ]


def test_text_from_a_file_cannot_steer_a_terminal(command, tmp_path):
    name = "a\x1b[2J\n\x7f\x9b\u202e\u00e9"
    entry = {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}
    header = json.dumps({"__metadata__": {name: name}, name: entry}, ensure_ascii=False).encode()
    (tmp_path / "a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\1")
    achar.save({name: name}, tmp_path / "b.npz", metadata={name: [name]})
    calls = [
        ["ls", "a.safetensors"],
        ["info", "a.safetensors"],
        ["info", "b.npz"],
        ["show", "a.safetensors", name],
        ["show", "a.safetensors", "a"],
        ["diff", "a.safetensors", "b.npz"],
        ["convert", "b.npz", "c.pt", "--force"],
    ]
    for call in calls + [[*call, "--json"] for call in calls]:
        done = command(*call)
        printed = done.stdout + done.stderr
        assert "\u00e9" in printed
        assert all(line.isprintable() for line in printed.split("\n")), call
    assert report(command("ls", "--json", "a.safetensors"))[0]["name"] == name
    assert report(command("info", "--json", "a.safetensors"))["metadata"] == {name: name}


def test_info_shows_what_is_about_to_be_shared(command, run_script):
    run_script("""
        import collections, numpy as np, achar
        TOKEN = "secret"
        def sign(x): return x + TOKEN
        class Trainer: pass
        trainer = Trainer()
        trainer.log = [{"loss": 0.5}] * 1000
        trainer.weight = np.ones(3, "f4")
        trainer.options = collections.OrderedDict(betas=(0.9, 0.999), name="a" * 2000)
        trainer.epoch, trainer.best, trainer.worst = 7, np.float32(0.25), float("inf")
        trainer.sign = sign
        achar.save(trainer, "a.npz", metadata={"note": "first run"})
    """)
    info = report(command("info", "--json", "a.npz"))
    assert (info["format"], info["tensors"], info["elements"], info["nbytes"]) == (
        "achar",
        1,
        3,
        12,
    )
    assert info["dtypes"] == {"float32": {"tensors": 1, "nbytes": 12}}
    assert info["metadata"] == {"note": "first run"}
    assert info["values"] == {
        "log": "<1000 items>",
        "epoch": 7,
        "best": 0.25,
        "worst": "inf",
        "options.betas": [0.9, 0.999],
        "options.name": "a" * 1000 + "...",
    }
    assert "collections.OrderedDict" in info["needs"]
    assert {code["name"]: code["globals"] for code in info["code"]} == {
        "Trainer": [],
        "sign": ["TOKEN"],
    }
    text = command("info", "a.npz").stdout
    for words in ("epoch = 7", "note = first run", "sign from __main__, with the globals TOKEN"):
        assert words in text


def test_info_puts_the_outermost_values_first(command, tmp_path):
    achar.save({"config": {f"k{i}": i for i in range(100)}, "epoch": 3}, tmp_path / "a.npz")
    brief, full = command("info", "a.npz").stdout, command("info", "--all", "a.npz").stdout
    assert "epoch = 3" in brief
    assert "and 61 more" in brief
    assert "config.k99 = 99" in full


def test_info_tells_keys_from_the_machinery(command, tmp_path):
    state = collections.defaultdict(dict, lr=0.1, _hooks=3)
    achar.save({"state": state, "part": slice([1], 2, None)}, tmp_path / "a.npz")
    values = report(command("info", "--json", "a.npz"))["values"]
    assert list(values) == ["state.lr", "state._hooks", "part(0)", "part(1)", "part(2)"]
    text = command("info", "a.npz").stdout
    assert "_hooks" not in text
    assert "and 1 more" in text
    assert "state._hooks = 3" in command("info", "--all", "a.npz").stdout


def test_verify_names_each_damaged_tensor(command, tmp_path):
    tensors = {name: np.frombuffer(name.encode() * 16, "u1") for name in ("aaa", "bbb", "ccc")}
    achar.save(tensors, tmp_path / "a.npz")
    assert report(command("verify", "--json", "a.npz"))["ok"] is True
    flip(tmp_path / "a.npz", b"a" * 48)
    flip(tmp_path / "a.npz", b"c" * 48)
    verdict = report(command("verify", "--json", "a.npz"), status=1)
    assert [fault["name"] for fault in verdict["damaged"]] == ["aaa", "ccc"]
    assert "damaged: ccc" in command("verify", "a.npz").stdout
    for call in (
        ["show", "a.npz", "aaa"],
        ["diff", "a.npz", "a.npz"],
        ["convert", "a.npz", "b.pt"],
    ):
        done = command(*call)
        assert done.returncode == 1
        assert "aaa" in done.stderr
    assert os.listdir(tmp_path) == ["a.npz"]

    os.truncate(tmp_path / "a.npz", 700)
    assert report(command("verify", "--json", "a.npz"), status=1)["ok"] is False


def test_verify_names_a_tied_tensor_under_each_name(command, tmp_path):
    weight = np.frombuffer(b"w" * 64, "u1")
    achar.save({"embed": weight, "head": weight}, tmp_path / "a.npz")
    flip(tmp_path / "a.npz", b"w" * 64)
    verdict = report(command("verify", "--json", "a.npz"), status=1)
    assert [fault["name"] for fault in verdict["damaged"]] == ["embed", "head"]


@pytest.mark.parametrize("length", [200_000_000, 1 << 40, (1 << 64) - 1])
def test_an_absurd_header_length_is_named(command, tmp_path, length):
    (tmp_path / "a").write_bytes(struct.pack("<Q", length) + b'{"__metadata__":{}}')
    done = command("ls", "a")
    assert done.returncode == 1
    assert f"safetensors header claims {length}, which is past the limit" in done.stderr


def test_repair_of_an_index_points_to_the_shards(command, tmp_path):
    (tmp_path / "index.json").write_text('{"weight_map": {"w": "shard"}}')
    done = command("repair", "index.json", "b.npz")
    assert done.returncode == 2
    assert "name each damaged shard" in done.stderr


def test_a_shape_that_damage_made_empty_is_found(command, tmp_path):
    np.savez(tmp_path / "a.npz", w=np.ones((1, 5)))
    flip(tmp_path / "a.npz", b"1, 5)")
    done = command("convert", "a.npz", "b.safetensors")
    assert done.returncode == 1
    assert "'w.npy' is damaged" in done.stderr


def test_verify_says_when_there_is_nothing_to_check(command, tmp_path):
    np.save(tmp_path / "a.npy", np.ones(3))
    assert "has no checksums" in command("verify", "a.npy").stdout
    verdict = report(command("verify", "--json", "a.npy"))
    assert (verdict["ok"], verdict["checksums"], verdict["unchecked_bytes"]) == (True, False, 24)


@pytest.mark.parametrize(
    "dtype", [">f8", "f4", "f2", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2], ids=str
)
def test_show_agrees_with_numpy(command, tmp_path, dtype):
    values = np.random.default_rng(0).normal(size=(700, 900)).astype(dtype).T
    values[0, :3] = np.nan, np.inf, -np.inf
    achar.save({"w": values}, tmp_path / "a.npz")
    shown = report(command("show", "--json", "--count", 5, "a.npz", "w"))
    exact = values.astype("f8")
    finite = exact[np.isfinite(exact)]
    assert shown["values"] == ["nan", "inf", "-inf", *exact[0, 3:5]]
    assert (shown["nan"], shown["inf"]) == (1, 2)
    assert (shown["min"], shown["max"]) == (finite.min(), finite.max())
    assert (shown["mean"], shown["std"]) == pytest.approx((finite.mean(), finite.std()))
    edges, counts = shown["histogram"]["edges"], shown["histogram"]["counts"]
    assert edges == pytest.approx(np.linspace(finite.min(), finite.max(), 11))
    assert counts == np.histogram(finite, edges)[0].tolist()


@pytest.mark.parametrize(
    ("array", "values", "low", "high"),
    [
        (np.array([2**64 - 1, 2**64 - 2], "u8"), [2**64 - 1, 2**64 - 2], 2**64 - 2, 2**64 - 1),
        (np.array([-(2**63), 5]), [-(2**63), 5], -(2**63), 5),
        (np.array([True, False]), [True, False], 0, 1),
        (np.array(3 - 4j), [[3, -4]], 5, 5),
        (np.array([-1.7e308, 1.7e308]), [-1.7e308, 1.7e308], -1.7e308, 1.7e308),
        (np.array([np.nan]), ["nan"], None, None),
        (np.zeros((0, 3)), [], None, None),
        (np.array(["\u00e9t\u00e9", "a"], ">U3"), ["\u00e9t\u00e9", "a"], None, None),
        (np.array([(1, 2)], "u1,u1"), ["0102"], None, None),
    ],
)
def test_show_takes_every_kind_of_value(command, tmp_path, array, values, low, high):
    np.save(tmp_path / "a.npy", array)
    shown = report(command("show", "--json", "a.npy", "arr_0"))
    assert (shown["values"], shown["min"], shown["max"]) == (values, low, high)
    assert command("show", "a.npy", "arr_0").returncode == 0


def test_show_for_people(command, tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, 1], [1, 3]], "i1"))
    assert command("show", "a.npy", "arr_0").stdout.splitlines() == [
        "arr_0  int8  [2, 2]  4 B",
        "values    1  1",
        "          1  3",
        "range     1 to 3",
        "mean      1.5",
        "std       0.8660254",
        "NaN       0",
        "infinite  0",
        f"histogram           1  {'#' * 40} 3",
        "                    2  0",
        f"                    3  {'#' * 14} 1",
    ]


def test_diff_sorts_the_differences(command, tmp_path):
    same = np.arange(6.0).reshape(2, 3)
    np.savez(tmp_path / "a.npz", same=same, gone=same, bent=same, moved=same)
    after = {"same": np.asfortranarray(same.astype(">f8")), "new": same, "bent": same.T}
    achar.save({**after, "moved": same + np.array([0, 0, 0.5])}, tmp_path / "b.npz")
    found = report(command("diff", "--json", "a.npz", "b.npz"), status=1)
    kinds = ("removed", "added", "reshaped", "changed")
    assert [[item["name"] for item in found[kind]] for kind in kinds] == [
        ["gone"],
        ["new"],
        ["bent"],
        ["moved"],
    ]
    assert (found["changed"][0]["elements"], found["changed"][0]["max_abs_diff"]) == (2, 0.5)
    assert command("diff", "a.npz", "b.npz").stdout.splitlines() == [
        "removed  gone: float64 [2, 3]",
        "reshaped bent: float64 [2, 3] -> float64 [3, 2]",
        "changed  moved: 2 of 6 elements; largest difference 0.5; relative norm 0.0953463",
        "added    new: float64 [2, 3]",
        "1 removed, 1 added, 1 reshaped, 1 changed, 1 tensor the same",
    ]


@pytest.mark.parametrize(
    ("a", "b", "options", "largest"),
    [
        ([np.nan, np.inf, 0.0], [-np.nan, np.inf, -0.0], [], "same"),
        ([np.nan], [1.0], ["--atol", "1e300"], "inf"),
        ([1.0], [np.inf], ["--rtol", "1"], "inf"),
        ([1.0], [1.5], ["--atol", "0.5"], "same"),
        ([1.0], [1.5], ["--atol", "0.4"], 0.5),
        ([100.0], [200.0], ["--rtol", "0.5"], "same"),
        ([200.0], [100.0], ["--rtol", "0.5"], 100),
        ([2**62], [2**62 + 1], [], 1),
        ([-1], np.array([2**64 - 1], "u8"), ["--atol", "0"], 2.0**64),
        ([1j], [3 + 5j], [], 5),
        (np.ones(1, "f2"), [1.0], [], 0),
        (np.ones(1, "f2"), [1.0], ["--atol", "0"], "same"),
        (["a"], ["b"], ["--atol", "9"], None),
        ([{"a": 1}], [{"a": 1}], [], "same"),
        ([{"a": 1}], [{"a": 2}], [], None),
    ],
)
def test_diff_compares_values(command, tmp_path, a, b, options, largest):
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    found = report(command("diff", "--json", "a.npy", "b.npy", *options), status=largest != "same")
    assert [item["max_abs_diff"] for item in found["changed"]] == [largest] * (largest != "same")


def test_diff_reads_to_the_end(command, tmp_path):
    values = np.zeros((1500, 1000), "f4")
    np.savez_compressed(tmp_path / "a.npz", w=values)
    values[-1, -1] = 2
    np.savez(tmp_path / "b.npz", w=np.asfortranarray(values))
    (change,) = report(command("diff", "--json", "a.npz", "b.npz"), status=1)["changed"]
    assert (change["elements"], change["max_abs_diff"]) == (1, 2)


def test_diff_can_ignore_wrappers(command, tmp_path):
    achar.save({"model": {"module._orig_mod.w": np.ones(2)}}, tmp_path / "a.npz")
    np.savez(tmp_path / "b.npz", **{"model.w": np.ones(2)})
    np.savez(tmp_path / "c.npz", **{"model.module._orig_mod.w": np.ones(2)})
    assert command("diff", "a.npz", "b.npz").returncode == 1
    assert command("diff", "--unwrap", "a.npz", "b.npz").returncode == 0
    assert command("diff", "--unwrap", "a.npz", "c.npz").returncode == 0


def test_a_terminal_gets_a_progress_bar_and_a_pipe_none(command, tmp_path):
    np.save(tmp_path / "a.npy", np.ones(1 << 20))
    assert command("convert", "a.npy", "b.pt").stderr == ""
    for call in (["convert", "a.npy", "c.pt"], ["verify", "b.pt"], ["diff", "a.npy", "b.pt"]):
        ours, theirs = pty.openpty()
        subprocess.run([PROGRAM, *call], cwd=tmp_path, stderr=theirs, check=True)
        os.write(theirs, b"$")
        drawn = b""
        while not drawn.endswith(b"$"):
            drawn += os.read(ours, 1 << 16)
        os.close(ours)
        os.close(theirs)
        assert b"#] 100% of " in drawn
        assert drawn.endswith(b" \r$")


def test_a_signal_leaves_the_old_file_and_no_litter(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u1", (1 << 34,))
    (tmp_path / "b.pt").write_text("old")
    process = subprocess.Popen([PROGRAM, "convert", "a.npy", "b.pt", "--force"], cwd=tmp_path)
    while len(os.listdir(tmp_path)) == 2 and process.poll() is None:
        time.sleep(0.001)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == -signal.SIGTERM
    assert sorted(os.listdir(tmp_path)) == ["a.npy", "b.pt"]
    assert (tmp_path / "b.pt").read_text() == "old"
    (tmp_path / "a.npy").unlink()
