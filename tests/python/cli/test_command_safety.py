"""The command replaces, exposes and loses nothing that it was not asked to."""

import json
import os
import stat
import zipfile

import numpy as np
import pytest

import achar

LAYERS = {f"layer{n}": np.full(1000, n, "f4") for n in range(4)}
SHARDS = ["--shard-size", "8000"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    achar.save(LAYERS, "in.npz")
    yield lambda: {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    os.umask(umask)


@pytest.mark.parametrize("verb", ["convert", "repair"])
@pytest.mark.parametrize("output", ["out.npz", "out.pt", "out.safetensors"])
def test_another_file_is_replaced_only_by_force(command, folder, tmp_path, verb, output):
    (tmp_path / output).write_bytes(b"precious")
    before = folder()
    done = command(verb, "in.npz", output)
    assert done.returncode == 2 and "--force" in done.stderr and folder() == before
    os.chmod(output, 0o444)
    done = command(verb, "in.npz", output, "--force")
    assert done.returncode == 2 and "read-only" in done.stderr and folder() == before
    os.chmod(output, 0o644)
    assert command(verb, "in.npz", output, "--force").returncode == 0
    assert command("diff", "in.npz", output).returncode == 0


@pytest.mark.parametrize("write", [achar.save, achar.export])
def test_python_does_not_replace_a_read_only_file(folder, write):
    os.chmod("in.npz", 0o444)
    before = folder()
    with pytest.raises(PermissionError, match="read-only"):
        write({"x": np.ones(1)}, "in.npz")
    assert folder() == before


def test_no_stale_file_of_a_model_is_left(command, folder):
    index = "m.safetensors.index.json"
    two = {index, *(f"m-0000{n}-of-00002.safetensors" for n in (1, 2))}
    four = {index, *(f"m-0000{n}-of-00004.safetensors" for n in (1, 2, 3, 4))}
    achar.export(LAYERS, "m.safetensors")
    layouts = [(["--shard-size=1"], four), (SHARDS, two), (SHARDS, two), ([], {"m.safetensors"})]
    for options, files in layouts:
        before = folder()
        assert command("convert", "in.npz", "m.safetensors", *options).returncode == 2
        assert folder() == before
        assert command("convert", "in.npz", "m.safetensors", "--force", *options).returncode == 0
        assert set(folder()) == {"in.npz", *files}
    assert command("convert", "m.safetensors", "m.safetensors", *SHARDS, "--force").returncode == 0
    assert command("convert", index, "m.safetensors", "--shard-size=1").returncode == 0
    assert set(folder()) == {"in.npz", *four}
    achar.export(LAYERS, "m.safetensors")
    assert set(folder()) == {"in.npz", "m.safetensors"}


@pytest.mark.parametrize(
    ("mode", "expected"), [(0o600, 0o600), (0o440, 0o640), (0o604, 0o600), (0o444, 0o644)]
)
def test_output_is_no_more_readable_than_the_input(command, folder, mode, expected):
    achar.save({}, "old.npz")
    os.chmod("in.npz", mode)
    assert command("convert", "in.npz", "m.pt", *SHARDS).returncode == 0
    assert command("repair", "in.npz", "old.npz", "--force").returncode == 0
    modes = {stat.S_IMODE(os.stat(name).st_mode) for name in folder() if name != "in.npz"}
    assert modes == {expected}


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second group")
def test_another_group_cannot_read_the_output(command):
    achar.save({}, "old.npz")
    os.chown("in.npz", -1, 4321)
    os.chmod("in.npz", 0o640)
    command("convert", "in.npz", "new.npz")
    command("convert", "in.npz", "old.npz", "--force")
    assert (os.stat("new.npz").st_gid, stat.S_IMODE(os.stat("new.npz").st_mode)) == (4321, 0o640)
    assert stat.S_IMODE(os.stat("old.npz").st_mode) == 0o600


@pytest.mark.parametrize(
    ("source", "output", "keeps"),
    [("a.ckpt", "b.ckpt", True), ("a.pt", "b.pt", True), ("a.npz", "b.pt", False)],
)
def test_repair_keeps_the_object_or_says_that_it_is_lost(command, source, output, keeps):
    achar.save({"state_dict": LAYERS, "epoch": 7}, source)
    done = command("repair", source, output)
    assert (done.returncode == 0) == ("nothing was lost" in done.stdout) == keeps
    assert not keeps or achar.load(output)["epoch"] == 7


@pytest.mark.parametrize("write", [np.save, np.savez, lambda file, x: achar.save(x, file)])
def test_repair_reports_a_second_object(command, write):
    with open("two", "wb") as file:
        write(file, np.ones(3))
        write(file, np.zeros(3))
    done = command("repair", "two", "out.npz")
    assert done.returncode == 1 and "bytes outside" in done.stdout
    assert command("verify", "two").returncode != 1


def test_repair_reports_a_member_that_it_drops(command):
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.writestr("notes.txt", "keep me")
    done = command("repair", "in.npz", "out.npz")
    assert done.returncode == 1 and "notes.txt" in done.stdout


@pytest.mark.parametrize(
    ("dtype", "fits", "overflows"),
    [
        ("float16", [65519, np.inf, np.nan], -65520),
        ("bfloat16", [3e38, -np.inf], np.finfo("f4").min),
        ("float32", [3e38, np.inf], 1e39),
        ("float8_e4m3fn", [464], 465),
        ("float8_e4m3fnuz", [247], -np.inf),
        ("float8_e5m2", [61439], 61440),
    ],
)
def test_a_tensor_that_would_overflow_keeps_its_type(command, dtype, fits, overflows):
    tensors = {"fits": np.array(fits, "f8"), "wide": np.array([1, overflows], ">f8")}
    achar.save(tensors, "a.npz")
    done = command("convert", "a.npz", "b.npz", "--dtype", dtype, "--json")
    assert json.loads(done.stdout)["overflow"] == ["wide"]
    assert "wide" in command("convert", "a.npz", "c.safetensors", "--dtype", dtype).stdout
    with pytest.warns(UserWarning, match="overflow: .*wide"):
        achar.export(tensors, "d.pt", dtype=dtype)
    for output in "b.npz", "c.safetensors", "d.pt":
        rows = json.loads(command("ls", output, "--json").stdout)
        assert {row["name"]: row["dtype"] for row in rows} == {"fits": dtype, "wide": "float64"}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (3, 90),
        (2**60, 2**60 + 1),
        (2**70, 2**70 + 1),
        (np.float32(0.1), np.float32(0.2)),
        ([*range(100)], [*range(99), 0]),
        ([{"lr": 1}], [{"lr": 1}, {"lr": 1}]),
        ("x" * 5000 + "a", "x" * 5000 + "b"),
        (b"ab", b"ac"),
        ({"a", "b"}, {"a", "c"}),
        (None, {"x": 1}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_diff_counts_plain_values(command, a, b):
    achar.save({"v": a, "nan": float("nan"), "only": 1}, "a.npz")
    achar.save({"nan": float("nan"), "v": a}, "same.npz")
    achar.save({"v": b, "nan": float("nan")}, "b.npz")
    assert command("diff", "a.npz", "same.npz").returncode == 0
    done = command("diff", "a.npz", "b.npz", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 1 and not report["same"]
    assert [value["name"] for value in report["values"]] == ["v"]


def test_tolerances_apply_to_floats_and_not_to_counts(command):
    achar.save({"loss": 1.0, "step": 1000}, "a.npz")
    achar.save({"loss": 1.001, "step": 1001}, "b.npz")
    done = command("diff", "a.npz", "b.npz", "--rtol", "0.01")
    assert "step: 1000 -> 1001" in done.stdout and "loss" not in done.stdout


@pytest.mark.parametrize(
    "url", ["x://me:secret@host/a.npz", "x://host/a?sig=secret", "x://me:a?secret@host/a?b@secret"]
)
def test_errors_show_no_secret_of_a_url(command, url):
    for arguments in [url], ["ls", url], ["convert", "in.npz", url], ["ls", f"--url={url}"]:
        done = command(*arguments)
        assert done.returncode == 2 and "x://" in done.stderr and "secret" not in done.stderr


def test_names_are_escaped_once(command):
    achar.save({"a\0b": np.ones(1), "c\ud800": np.ones(2), "50%00": np.ones(3)}, "a.npz")
    assert command("convert", "a.npz", "b.npz").returncode == 0
    assert command("ls", "b.npz").stdout == command("ls", "a.npz").stdout


@pytest.mark.parametrize("count", [2, 3])
def test_resharding_touches_only_the_input(command, folder, count):
    command("convert", "in.npz", "m.pt", "--shard-size=1")
    achar.save({}, f"m-00001-of-0000{count}.pt")
    before = folder()
    done = command("convert", "m.pt.index.json", "m.pt", *SHARDS)
    assert done.returncode == 2 and "--force" in done.stderr and folder() == before
    done = command("convert", "m.pt.index.json", "m.pt", *SHARDS, "--force", "--json")
    removed = set(before) - set(folder())
    assert len(removed) >= 4 and set(json.loads(done.stdout)["removed"]) == removed


@pytest.mark.parametrize("options", [[], ["--shard-size=1"], ["--shard-size=4000"]])
def test_one_shard_does_not_replace_its_set(command, folder, options):
    command("convert", "in.npz", "m.pt", *SHARDS)
    before = folder()
    done = command("convert", "m-00001-of-00002.pt", "m.pt", "--force", *options)
    assert done.returncode == 2 and "one shard" in done.stderr and folder() == before
    assert "removed m.pt.index.json" in command("convert", "in.npz", "m.pt", "--force").stdout


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_to_the_input_is_another_file(command, tmp_path, link):
    os.mkdir("other")
    for output in ("m.safetensors", "other/in.npz"):
        link(tmp_path / "in.npz", output)
        done = command("convert", "in.npz", output, "--dtype=float16")
        assert done.returncode == 2 and "--force" in done.stderr
    assert command("convert", "in.npz", "other/../in.npz").returncode == 0


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_single_file_is_read_before_an_index(command, name):
    command("convert", "in.npz", name, *SHARDS)
    achar.save({"single": np.ones(1)}, "single.npz")
    os.rename("single.npz", name)
    assert command("ls", ".").stdout.startswith("single")


@pytest.mark.parametrize("cut", [10, 30, 60, 100, 130, 150])
def test_repair_reports_what_follows_a_cut_directory(command, tmp_path, cut):
    achar.export(LAYERS, "a.pt")
    achar.export({"x": np.ones(20)}, "b.safetensors")
    start = (tmp_path / "a.pt").read_bytes()[:-cut]
    for rest in (b"", (tmp_path / "b.safetensors").read_bytes()):
        (tmp_path / "cut.pt").write_bytes(start + rest)
        done = command("repair", "cut.pt", "out.pt", "--force")
        assert ("bytes outside" if rest else "nothing was lost") in done.stdout


@pytest.mark.parametrize(
    ("glob", "hint"),
    [("model", "'model.*'"), ("hp.key", "plain"), ("hp", "plain")],
)
def test_an_unmatched_exclusion_is_refused(command, folder, glob, hint):
    achar.save({"model": LAYERS, "hp": {"key": "x"}}, "in.npz")
    done = command("convert", "in.npz", "out.npz", "--exclude", glob)
    assert done.returncode == 2 and hint in done.stderr and set(folder()) == {"in.npz"}
    done = command("convert", "in.npz", "out.npz", "--exclude", "absent.*")
    assert done.returncode == 0 and "nothing matches 'absent.*'" in done.stdout


def test_a_foreign_member_is_not_lost_in_place(command, folder):
    achar.export(LAYERS, "a.pt")
    with zipfile.ZipFile("a.pt", "a") as archive:
        archive.writestr("archive/notes.txt", "precious")
    before = folder()
    done = command("convert", "a.pt", "a.pt")
    assert done.returncode == 2 and "notes.txt" in done.stderr and folder() == before
    assert "notes.txt" in command("convert", "a.pt", "b.pt").stdout


def test_moments_are_known_by_their_last_step(command):
    moments = ["exp_avg", "0.weight.exp_avg_sq", "opt/0/max_exp_avg_sq", "0.square_avg"]
    achar.save({name: np.ones(1, "f4") for name in [*moments, "my_exp_avg"]}, "in.npz")
    command("convert", "in.npz", "in.npz", "--dtype=float16")
    assert [name for name, x in achar.load("in.npz").items() if x.dtype == "f4"] == moments
