"""What `convert` and `export` do to a folder, to many files at once, and in a dry run."""

import io
import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest

import achar

WEIGHTS = {"a.weight": np.arange(4, dtype="f4"), "b.weight": np.ones(4, "f4")}
WRAPPED = {f"_orig_mod.{name}": array for name, array in WEIGHTS.items()}


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")
    achar.save(WEIGHTS, "in/a.npz")


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_only_the_types_of_the_model_and_its_parts_change(command):
    config = """{"first": NaN, "model_type": "m", "torch_dtype": "T", "rate": 1e-05,
        "limit": [-Infinity, Infinity], "loss": NaN, "note": "NaN",
        "text_config": {"dtype":"T","model_type": "t"}, "quantization_config": {"dtype": "int8"}}"""
    Path("in/config.json").write_text(config.replace("T", "bfloat16"))
    Path("in/tokenizer.json").write_text("{}")
    Path("in/notes.txt").write_text("private")
    for options, name in ([], "float32"), (["--dtype", "half"], "float16"):
        assert command("convert", "in/a.npz", f"{name}/", *options).returncode == 0
        assert Path(name, "config.json").read_text() == config.replace("T", name)
        assert sorted(os.listdir(name)) == ["config.json", "model.safetensors", "tokenizer.json"]


def test_the_folders_own_configuration_follows_the_type(command):
    os.mkdir("out")
    Path("out/config.json").write_text('{"model_type": "m"}')
    assert command("convert", "in/a.npz", "out", "--dtype", "float16").returncode == 0
    assert json.loads(Path("out/config.json").read_text()) == {
        "model_type": "m",
        "dtype": "float16",
    }


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("out/config.json", "{}", "'out/config.json' without --force"),
        ("out/model.safetensors.index.json", "{}", "without --force"),
        ("out/adapter_config.json", "{}", "would load that adapter"),
        ("in/config.json", '{"model_type": "m", "transformers_weights": "a"}', "another file"),
        ("in/config.json", '{"model_type": "m", "a": 1NaN}', "cannot read"),
        ("in/config.json", "[]", "an object is expected"),
    ],
)
def test_a_refusal_changes_nothing(command, path, text, message):
    os.mkdir("out")
    Path("in/config.json").write_text('{"model_type": "m"}')
    Path(path).write_text(text)
    before = snapshot()
    for options in [], ["--dry-run"]:
        done = command("convert", "in/a.npz", "out", *options)
        assert done.returncode == 2 and message in done.stderr
    assert snapshot() == before


def test_a_weight_that_would_load_as_infinity_is_refused(command):
    Path("in/config.json").write_text('{"model_type": "m"}')
    achar.save({"big.weight": np.full(1, 1e6, "f4")}, "in/a.npz")
    done = command("convert", "in/a.npz", "new/out/", "--dtype", "float16")
    assert "'big.weight' does not fit in float16" in done.stderr and not Path("new").exists()


@pytest.mark.parametrize(
    ("weights", "config", "is_published"),
    [
        ("a.npz", {"api_key": "made up"}, False),
        ("a.npz", {"pretrained_cfg": {}}, True),
        ("model.safetensors", {"width": 4}, True),
    ],
)
def test_a_scripts_settings_are_not_published(command, weights, config, is_published):
    achar.export(WEIGHTS, f"in/{weights}")
    Path("in/config.json").write_text(json.dumps(config))
    assert command("convert", f"in/{weights}", "out/").returncode == 0
    assert Path("out/config.json").exists() == is_published


@pytest.mark.parametrize(
    ("name", "last", "ties", "is_kept"),
    [
        ("lm_head.weight", 0, True, False),
        ("lm_head.weight", 1, True, True),
        ("lm_head.weight", 0, False, True),
        ("tower.embed_tokens.weight", 0, True, True),
    ],
)
def test_a_copy_is_left_out_only_if_it_will_be_tied_again(command, name, last, ties, is_kept):
    original, copy = np.zeros((2, 3, 100_000), "f4")
    copy[-1, -1] = last
    achar.export({name: copy, "model.embed_tokens.weight": original}, "in/a.safetensors")
    config = {"model_type": "m", "vocab_size": 3, "tie_word_embeddings": ties}
    Path("in/config.json").write_text(json.dumps(config))
    assert command("convert", "in/a.safetensors", "out/").returncode == 0
    assert achar.load("out").keys() == {"model.embed_tokens.weight", *[name] * is_kept}


def test_a_model_that_the_run_has_outgrown_is_refused(command):
    achar.Checkpoints("run").save(WEIGHTS, 1)
    assert command("convert", "run", "run/").returncode == 0
    assert command("convert", "run", "first/").returncode == 0
    os.utime("run/model.safetensors", (0, 0))
    for output in "run/", "second/", "a.pt":
        done = command("convert", "run", output, "--force")
        assert done.returncode == 2 and "older than the newest step" in done.stderr
    assert command("convert", "run/step-000000001.npz", "run/", "--force").returncode == 0


def test_a_link_does_not_publish_a_file_from_elsewhere(command):
    Path("private.json").write_text("{}")
    os.symlink("../private.json", "in/config.json")
    assert "a link to a file in another folder" in command("convert", "in/a.npz", "out/").stderr


def test_an_export_removes_only_stale_weights_and_keeps_their_mode():
    achar.export(WEIGHTS, "out/", shard_size=16)
    for path in Path("out").iterdir():
        path.chmod(0o600)
    Path("out/README.md").write_text("mine")
    for shard_size, count in (None, 1), ("1KB", 2), (16, 3):
        achar.export(WEIGHTS, Path("out"), shard_size=shard_size)
        modes = [stat.S_IMODE(path.stat().st_mode) for path in Path("out").glob("model*")]
        assert modes == [0o600] * count and Path("out/README.md").read_text() == "mine"


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_metadata_is_added_to_the_inputs(command, suffix):
    achar.export(WEIGHTS, path := f"a.{suffix}", metadata={"kept": "1", "key": "old"})
    pairs = ["--metadata", "key=x", "--metadata", 'key="a=b"']
    assert command("convert", path, path, *pairs).returncode == 0
    with achar.open(path) as archive:
        assert archive.metadata == {"format": "np", "kept": "1", "key": '"a=b"'}
    assert "a torch file has no metadata" in command("convert", path, "a.pt", *pairs).stderr


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("a.pt", {"metadata": {"a": 1}}, "no metadata"),
        ("out/", {"shard_size": 0}, "shard_size= takes"),
        ("out", {}, "a slash at the end"),
        ("memory://out/", {}, "local path"),
        (io.BytesIO(), {"shard_size": 1}, "local path"),
    ],
)
def test_bad_options_of_export(file, options, message):
    with pytest.raises(achar.SaveError, match=message):
        achar.export(WEIGHTS, file, **options)
    assert os.listdir() == ["in"]


def test_in_place_goes_on_after_a_failure(command):
    nested = {"x.x.w": np.ones(4, "f4"), "x.x.b": np.ones(4, "f4")}
    achar.save(nested, "a.npz")
    achar.export(nested, "c.safetensors", shard_size=16)
    Path("b.npz").write_bytes(cut := Path("a.npz").read_bytes()[:-50])
    os.symlink("a.npz", "last.npz")
    paths = ["a.npz", "b.npz", "c.safetensors.index.json", "last.npz"]
    done = command("convert", "--in-place", "--strip-prefix", "x.", "--json", *paths)
    assert done.returncode == 1 and json.loads(done.stdout)["failed"] == ["b.npz"]
    assert Path("b.npz").read_bytes() == cut
    assert list(achar.load(paths[0])) == list(achar.load(paths[2])) == ["x.w", "x.b"]


@pytest.mark.parametrize("output", ["a.npz", "b.pt", "new/out/"])
@pytest.mark.parametrize("options", [[], ["--shard-size", "16"]])
def test_a_dry_run_reports_what_the_real_one_does(command, output, options):
    achar.save(WRAPPED, "a.npz")
    arguments = ["convert", "a.npz", output, "--unwrap", "--exclude", "b.*", "--force", *options]
    before = snapshot()
    text = command(*arguments, "--dry-run").stdout
    dry = json.loads(command(*arguments, "--dry-run", "--json").stdout)
    assert snapshot() == before
    assert "_orig_mod.a.weight -> a.weight\nwould leave behind 1 tensor: _orig_mod.b.weight" in text
    assert dry == json.loads(command(*arguments, "--json").stdout) | {"dry_run": True}
