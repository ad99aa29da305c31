"""The command on the folders that `Checkpoints` and `Run` leave."""

import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import achar

GOLDEN = Path(__file__).parents[2] / "golden" / "1"
PROGRAM = Path(sys.executable).with_name("achar")
MARKER = b"a marker"


def report(done, status=0):
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def state(value):
    return {"w": np.full(4, value, "f4"), "marker": np.frombuffer(MARKER, "u1")}


def flip(path):
    data = bytearray(path.read_bytes())
    data[data.index(MARKER)] ^= 1
    path.write_bytes(data)


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def edit_manifest(path, old, new):
    """Replaces text of the manifest with some that is no longer, and mends its CRC."""
    with zipfile.ZipFile(path) as archive:
        before = archive.read("__achar__/manifest.npy")
    assert old in before
    assert len(new) <= len(old)
    after = before.replace(old, new.ljust(len(old)))
    crcs = (struct.pack("<I", zlib.crc32(each)) for each in (before, after))
    path.write_bytes(path.read_bytes().replace(before, after).replace(*crcs))


@pytest.fixture
def store(tmp_path):
    store = achar.Checkpoints(tmp_path / "run", keep=None)
    for step, metric in (10, 0.5), (20, None), (30, 0.1):
        store.save(state(step), step, metric=metric)
    return store


@pytest.fixture
def save_on_ranks(tmp_path, monkeypatch):
    def save(step, values, metrics=(None, None)):
        monkeypatch.setenv("WORLD_SIZE", "2")
        for rank, value in values.items():
            monkeypatch.setenv("RANK", str(rank))
            store = achar.Checkpoints(tmp_path / "run", keep=None, per_rank=True)
            store.save(state(value), step, metric=metrics[rank])
        return store

    return save


@pytest.fixture
def sharded(tmp_path):
    return shutil.copytree(GOLDEN / "script_on_ranks" / "saved", tmp_path / "run")


def test_log_has_a_row_for_each_step(command, store, monkeypatch):
    store.save(state(np.nan), 10**9, metric=np.nan)
    for step in store.steps():
        os.utime(store.path(step), (0, 1_800_000_000 + step % 100))
    rows = report(command("log", "--json", "run"))
    assert rows[0] == {
        "step": 10,
        "metric": 0.5,
        "finite": True,
        "time": "2027-01-15T08:00:10Z",
        "file": "run/step-000000010.npz",
        "file_bytes": store.path(10).stat().st_size,
        "shared_bytes": 0,
        "ranks": 0,
        "complete": True,
        "problem": None,
    }
    assert [(row["step"], row["metric"], row["finite"]) for row in rows[1:]] == [
        (20, None, True),
        (30, 0.1, True),
        (10**9, "nan", False),
    ]
    monkeypatch.setenv("TZ", "EAST-2")
    assert re.sub(r"[ \d.]{5} kB", "    SIZE", command("log", "run").stdout).splitlines() == [
        "      step  time                        metric      size    shared  finite",
        "        10  2027-01-15 10:00:10            0.5      SIZE         -  yes",
        "        20  2027-01-15 10:00:20              -      SIZE         -  yes",
        "        30  2027-01-15 10:00:30            0.1      SIZE         -  yes",
        "1000000000  2027-01-15 10:00:00            nan      SIZE         -  no      "
        "NaN in 1 tensor",
    ]


@pytest.mark.parametrize(
    ("metric", "shown"), [(np.inf, "inf"), (-np.inf, "-inf"), (0.1 + 0.2,) * 2, (5e-324,) * 2]
)
def test_a_metric_keeps_every_digit(command, store, metric, shown):
    store.save(state(1), 40, metric=metric)
    assert report(command("log", "--json", "run"))[-1]["metric"] == shown
    assert report(command("info", "--json", "run"))["metric"] == shown


@pytest.mark.parametrize("words", ["convert --in-place run", "repair run out.npz"])
def test_a_command_that_mends_asks_for_a_steps_file(command, store, words):
    done = command(*words.split())
    assert done.returncode == 2 and "holds the steps of a run" in done.stderr


def test_a_folder_stands_for_its_newest_step(command, store, tmp_path):
    (tmp_path / "latest").symlink_to("run")
    for folder in "run", "run/", "latest":
        file = f"{folder.rstrip('/')}/step-000000030.npz"
        for name, *rest in ["ls"], ["info"], ["show", "w"], ["diff", store.path(30)]:
            for options in [], ["--json"]:
                done, alone = (command(name, each, *rest, *options) for each in (folder, file))
                assert (done.returncode, done.stdout) == (0, alone.stdout)
                assert (done.stderr, alone.stderr) == (f"achar: taking step 30: {file}\n", "")
    assert command("info", "run").stdout.startswith("step       30\nmetric     0.1\nfinite     yes")
    assert command("convert", "run", "out.npz").returncode == 0
    assert command("diff", "out.npz", store.path(30)).returncode == 0


def test_only_the_steps_of_the_run_count(command, store, tmp_path):
    store.save(state(15), 15, rewind=True)
    folder = tmp_path / "run"
    for name in (
        ".step-000000040.npz.achar-0123456789abcdef.tmp",
        "step-000000040.npz.rank-1",
        "step-40.npz",
        "step-0000000040.npz",
        "step--00000040.npz",
        "step-000000040.rank-2-of-2.npz",
        "step-000000040.rank-0-of-0.npz",
        "step-000000040.rank-00-of-1.npz",
        "step-000000040.rank-0.index.json",
        "step-000000040.index.json",
        "step-000000015.index.json",
        "notes.txt",
    ):
        (folder / name).write_text("stray")
    (folder / "step-000000050.npz").mkdir()
    os.mkfifo(folder / "step-000000060.npz")
    assert [row["step"] for row in report(command("log", "--json", "run"))] == store.steps()
    assert report(command("info", "--json", "run"))["step"] == 15
    assert command("verify", "run").stdout.endswith("\n2 files ok\n")
    (aside,) = (folder / "set-aside").iterdir()
    assert [row["step"] for row in report(command("log", "--json", aside))] == [20, 30]


def to_numpy_file(path):
    np.savez(path, w=np.ones(4))


def to_nothing(path):
    path.write_bytes(b"")


@pytest.mark.parametrize("spoil", [flip, cut, to_numpy_file, to_nothing])
def test_a_damaged_step_is_passed_over_as_in_a_resume(command, store, spoil):
    spoil(store.path(30))
    store.save(state(np.nan), 40)
    with pytest.warns(Warning, match="damaged|not finite"):
        assert store.resume()[1] == 20
    done = command("show", "--json", "run", "w")
    assert report(done)["values"] == [20] * 4
    assert "skipping step 40, which is not finite" in done.stderr
    assert "skipping step 30, which is damaged" in done.stderr

    found = report(command("verify", "--json", "run"), status=1)
    assert [each["ok"] for each in found["files"]] == [True, True, False, True]
    assert [each["file"] for each in found["damaged"]] == ["run/step-000000030.npz"]
    text = command("verify", "run").stdout
    assert "run/step-000000030.npz: damaged: " in text
    assert text.endswith("\n3 files ok, 1 damaged\n")

    rows = report(command("log", "--json", "run"), status=spoil is not flip)
    assert [bool(row["problem"]) for row in rows] == [False, False, spoil is not flip, False]


def test_a_broken_link_is_damage(command, store, tmp_path):
    store.path(30).rename(tmp_path / "moved.npz")
    store.path(30).symlink_to("../moved.npz")
    store.path(40).symlink_to("../lost.npz")
    assert report(command("info", "--json", "run"))["step"] == 30
    (fault,) = report(command("verify", "--json", "run"), status=1)["damaged"]
    assert "No such file" in fault["message"]


def test_a_step_of_a_newer_format_is_not_passed_over(command, store):
    edit_manifest(store.path(30), b'"version":1', b'"version":9')
    done = command("ls", "run")
    assert (done.returncode, done.stdout) == (2, "")
    assert "step-000000030.npz" in done.stderr
    assert report(command("log", "--json", "run"), status=2)[-1]["problem"].startswith("unreadable")
    assert command("verify", "run").stdout.endswith("2 files ok, 1 could not be checked\n")


def test_a_run_with_no_step_to_resume(command, store):
    store.save(state(np.nan), 40)
    store.save(state(np.nan), 50)
    for step in 10, 20, 30, 50:
        flip(store.path(step))
    done = command("info", "--json", "run")
    assert (report(done)["step"], report(done)["finite"]) == (40, False)
    assert "no valid step is finite" in done.stderr
    cut(store.path(40))
    done = command("ls", "run")
    assert (done.returncode, done.stdout) == (1, "")
    assert "no step is complete and valid" in done.stderr


def test_a_folder_without_steps(command, tmp_path):
    (tmp_path / "run").mkdir()
    assert report(command("log", "--json", "run")) == []
    assert "has no checkpoints" in command("log", "run").stderr
    for name in "ls", "info", "verify":
        done = command(name, "run")
        assert done.returncode == 2
        assert "no checkpoint of a run" in done.stderr
    (tmp_path / "file").touch()
    assert command("log", "file").returncode == command("log", "gone").returncode == 2


def test_a_model_beside_the_steps_comes_first(command, store):
    command("convert", store.path(10), "run/model.safetensors", "--shard-size", "16")
    done = command("show", "--json", "run", "w")
    assert report(done)["values"] == [10] * 4
    assert "run/model.safetensors.index.json" in done.stderr
    found = report(command("verify", "--json", "run"))
    assert [each["format"] for each in found["files"]] == ["achar"] * 3 + ["shards"]


def test_a_step_has_a_file_from_each_rank(command, save_on_ranks, tmp_path):
    save_on_ranks(1, {0: 1, 1: 2}, metrics=(None, 0.25))
    save_on_ranks(2, {0: 1, 1: np.nan}, metrics=(3, 4))
    store = save_on_ranks(3, {1: 2})
    rows = report(command("log", "--json", "run"))
    assert [(row["metric"], row["finite"], row["complete"]) for row in rows[:2]] == [
        (0.25, True, True),
        (3, False, True),
    ]
    assert rows[0]["file_bytes"] == sum(f.stat().st_size for f in tmp_path.glob("run/step-*1.r*"))
    assert rows[2]["problem"] == "incomplete: it has 1 of 2 files, and lacks rank 0"
    info = report(command("info", "--json", "run"))
    assert (info["step"], info["metric"], info["rank"]) == (1, 0.25, 0)
    found = report(command("verify", "--json", "run"))
    assert (len(found["files"]), [each["step"] for each in found["incomplete"]]) == (5, [3])

    flip(store.path(1))
    assert report(command("info", "--json", "run"))["step"] == 2
    for step in 1, 2:
        store.path(step).unlink()
    done = command("verify", "run")
    assert done.returncode == 1
    assert "no step is complete" in done.stdout


def test_an_index_shows_whole_tensors(command, sharded):
    index = "run/step-000000003.index.json"
    assert command("ls", "run").stdout == command("ls", index).stdout
    info, (row,) = report(command("info", "--json", "run")), report(command("log", "--json", "run"))
    assert (info["format"], info["step"], info["file"]) == ("distributed", 3, index)
    assert (row["file"], row["file_bytes"], row["ranks"]) == (index, info["file_bytes"], 2)
    assert command("verify", "run").stdout.endswith("\n2 files ok\n")

    cut(sharded.parent / index)
    assert report(command("info", "--json", "run"))["file"].endswith("rank-0-of-2.npz")
    (fault,) = report(command("verify", "--json", "run"), status=1)["damaged"]
    assert fault["file"] == index


def test_the_files_of_two_jobs_make_no_step(command, save_on_ranks):
    store = save_on_ranks(1, {0: 1, 1: 2})
    for rank, file in enumerate(store.path(1).parent.iterdir()):
        edit_manifest(file, b'"keep":null', b'"job":"%d"' % rank)
    assert store.steps() == []
    (row,) = report(command("log", "--json", "run"))
    assert row["problem"] == "incomplete: its files are from different jobs"
    assert command("ls", "run").returncode == 1


def test_the_first_release_did_not_record_finiteness(command):
    (row,) = report(command("log", "--json", GOLDEN / "checkpoints"))
    assert (row["step"], row["finite"]) == (5, None)
    assert report(command("info", "--json", GOLDEN / "checkpoints"))["step"] == 5
    assert command("verify", "--finite", GOLDEN / "checkpoints").returncode == 0


def test_the_folder_of_a_run(command, run_script):
    run_script("""
        import numpy as np, achar
        w = np.zeros(3)
        run = achar.Run("run", every_steps=2, keep=2)
        for step in run.loop(range(6)):
            w += 1
            run.report(1 / (step + 1))
    """)
    last = report(command("log", "--json", "run"))[-1]
    assert (last["step"], last["metric"], last["finite"]) == (6, 1 / 6, True)
    assert report(command("show", "--json", "run", "w"))["values"] == [6] * 3
    assert command("verify", "--finite", "run").returncode == 0


@pytest.mark.parametrize(
    "notes",
    [
        rb'"step":-1,"metric":"\u001b[2J","finite":"\u202e"',
        b'"step":1e400,"metric":"1\xc2\x9b2J","scan":{}',
        b'"step":"%n%s","metric":[1],"finite":null',
        b'"metric":"' + b"9" * 70 + b'"',
        b'"metric":""',
    ],
)
def test_notes_of_the_wrong_kind_count_as_missing(command, store, notes):
    path = store.path(30)
    edit_manifest(path, re.search(rb'"step":30.*?"scan":"[^"]*"', path.read_bytes())[0], notes)
    for found in (
        report(command("log", "--json", "run"))[-1],
        report(command("info", "--json", "run")),
    ):
        assert (found["step"], found["metric"], found["finite"]) == (30, None, None)
    assert "step" not in report(command("info", "--json", path))


def test_a_name_cannot_steer_a_terminal(command, tmp_path):
    name = "a\x1b[2J\n\u202e"
    store = achar.Checkpoints(tmp_path / name)
    store.save({name: np.full(2, np.nan)}, 1)
    store.save(state(1), 2)
    edit_manifest(store.path(2), b'"name":"marker"', b'"name":"\\u001b"')
    for call in ["log"], ["ls"], ["verify", "--finite"]:
        for options in [], ["--json"]:
            done = command(*call, name, *options)
            assert all(line.isprintable() for line in (done.stdout + done.stderr).split("\n"))


def test_verify_goes_on_past_each_fault(command, store):
    flip(store.path(10))
    files = [str(store.path(10)), "gone.npz", str(store.path(20))]
    found = report(command("verify", "--json", *files), status=2)
    assert [(each["file"], each["ok"], "error" in each) for each in found["files"]] == [
        (files[0], False, False),
        (files[1], False, True),
        (files[2], True, False),
    ]
    found = report(command("verify", "--json", *files[::2]), status=1)
    assert (found["ok"], found["format"], found["damaged"][0]["name"]) == (False, "achar", "marker")
    assert found["checked_bytes"] == sum(each["checked_bytes"] for each in found["files"])
    assert command("verify", store.path(20), store.path(30)).returncode == 0


def test_a_nan_is_a_fault_only_on_request(command, store):
    store.save(state(1) | {"mask": np.full(2, -np.inf)}, 40)
    assert command("verify", "--finite", "run").returncode == 0
    store.save(state(np.inf), 50)
    assert command("verify", "run").returncode == 0
    done = command("verify", "--finite", "run")
    assert done.returncode == 1
    assert (
        "run/step-000000050.npz: not finite: w: 0 NaN and 4 infinite of 4 elements\n" in done.stdout
    )
    assert done.stdout.endswith("\n4 files ok, 1 not finite\n")


@pytest.mark.parametrize(
    "dtype", ["f2", ">f4", "f8", "c8", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
)
def test_finite_reads_every_value(command, tmp_path, dtype):
    good = np.ones((1100, 1000), dtype, order="F")
    bad = good.copy("F")
    bad[-1, -1] = np.nan
    others = {"count": np.full(3, -1), "text": np.array(["nan"]), "empty": np.ones(0)}
    achar.save({"good": good, "bad": bad, "part": bad[:-1]} | others, tmp_path / "a.npz")
    found = report(command("verify", "--finite", "--json", "a.npz"), status=1)
    (item,) = found["not_finite"]
    assert (item["name"], item["message"], item["nan"]) == ("bad", "it has a NaN", 1)
    assert found["damaged"] == []


@pytest.fixture
def long_run(store):
    for step in range(31, 3000):
        os.link(store.path(30), store.path(step))
    return store


def start(*arguments):
    """Starts the command, which is still at work when it has filled the pipe."""
    process = subprocess.Popen([PROGRAM, *arguments], stdout=subprocess.PIPE, bufsize=0)
    process.stdout.read(1)
    return process


@pytest.mark.parametrize("name", ["log", "verify"])
def test_steps_may_rotate_away_meanwhile(long_run, name):
    with start(name, long_run.path(0).parent) as process:
        for step in range(2900, 2999):
            long_run.path(step).unlink()
        lines = process.stdout.read().splitlines()
    assert process.returncode == 0
    assert len(lines) == len(long_run.steps()) + 1


def test_a_signal_stops_verify_at_once(long_run):
    with start("verify", long_run.path(0).parent) as process:
        process.send_signal(signal.SIGTERM)
        assert b"files ok" not in process.stdout.read()
    assert process.returncode == -signal.SIGTERM
