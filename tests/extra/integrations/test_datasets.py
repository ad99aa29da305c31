"""The real Datasets library, cached by achar's fingerprints."""

import importlib
import threading

import pytest

import achar
from achar.integrations import datasets as integration

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    for name, value in {**OFFLINE, "HF_HOME": str(tmp_path / "home")}.items():
        monkeypatch.setenv(name, value)
    integration.enable()
    yield importlib.import_module("datasets")
    integration.disable()


@pytest.fixture
def on_disk(datasets, tmp_path):
    def load(name, values):
        datasets.Dataset.from_dict({"x": values}).save_to_disk(tmp_path / name)
        return datasets.load_from_disk(tmp_path / name)

    return load


EMBED = """
import sys, achar.integrations.datasets, datasets, torch
achar.integrations.datasets.enable()
torch.manual_seed(0)
net = torch.nn.Linear(1, 2)
net.weight.data[0, 0] += float(sys.argv[1])
model = torch.compile(net, backend="eager")

def embed(row):
    print("called")
    return {"vector": model(torch.tensor([row["x"]])).tolist()}

rows = datasets.load_from_disk("rows")
mapped = rows.map(embed)
assert torch.allclose(torch.tensor(mapped[1]["vector"]), net(torch.tensor([2.0])))
assert rows.map(embed).cache_files == mapped.cache_files
assert rows.map(embed, num_proc=2).to_dict() == mapped.to_dict()
"""


def test_a_compiled_model_hits_in_another_process_until_a_weight_changes(
    on_disk, run_script, tmp_path
):
    on_disk("rows", [1.0, 2.0, 3.0])

    def calls(name, seed, change):
        return run_script(EMBED, change, name=name, env={"PYTHONHASHSEED": seed}).count("called")

    assert calls("first.py", "1", 0) >= 3
    assert calls("second.py", "2", 0) == 0
    assert calls("third.py", "3", 0.5) >= 3


class Scale:
    """Dill cannot carry this, since it cannot pickle a thread's own state."""

    def __init__(self, factor):
        self.factor, self.local = factor, threading.local()

    def __call__(self, row, offset=0):
        return {"y": row["x"] * self.factor + offset}


@pytest.mark.parametrize("workers", [None, 2])
def test_map_and_filter_on_each_split(datasets, on_disk, tmp_path, workers):
    splits = datasets.DatasetDict(train=on_disk("train", [1, 2, 3]), test=on_disk("test", [4, 5]))

    def process(factor, offset, least):
        scale = Scale(factor)
        mapped = splits.map(scale, fn_kwargs={"offset": offset}, num_proc=workers)
        kept = mapped.filter(lambda row: scale(row)["y"] >= least, num_proc=workers)
        return [list(split["y"]) for split in kept.values()]

    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/cache-*")}

    assert process(2, 0, 4) == [[4, 6], [8, 10]]
    written = files()
    assert process(2, 0, 4) == [[4, 6], [8, 10]]
    assert files() == written != {}
    assert process(3, 0, 4) == [[6, 9], [12, 15]]
    assert process(2, 1, 4) == [[5, 7], [9, 11]]
    assert process(2, 0, 6) == [[6], [8, 10]]


def test_other_transforms_still_work(datasets, on_disk):
    rows = on_disk("rows", [3, 1, 2, 4])
    joined = datasets.concatenate_datasets([rows.shuffle(0).sort("x"), rows.select(range(1, 3))])
    renamed = joined.cast_column("x", datasets.Value("float32")).rename_column("x", "y")
    assert list(renamed.with_format("numpy").flatten_indices()["y"]) == [1, 2, 3, 4, 1, 2]
    assert len(rows.train_test_split(0.5, seed=0)["test"]) == 2
    assert list(rows.select(n for n in (2, 0))["x"]) == [2, 3]
    assert list(rows.add_column("y", [0, 1, 2, 3]).add_item({"x": 0, "y": 4})["y"]) == [*range(5)]


def test_what_cannot_be_hashed_runs_each_time(on_disk):
    source, rows = (n for n in range(9)), on_disk("rows", [1])
    assert [rows.map(lambda row: {"y": next(source)})["y"][0] for _ in range(2)] == [0, 1]


def test_disable_restores_the_librarys_own(on_disk):
    rows = on_disk("rows", [1])
    integration.enable()
    ours = rows.map(dict)._fingerprint
    integration.disable()
    assert (len(ours), len(rows.map(dict)._fingerprint)) == (32, 16)


GENERATE = """
import sys, threading, achar.integrations.datasets, datasets, helpers
achar.integrations.datasets.enable()
local = threading.local()

def rows(shards):
    print("called")
    for shard in shards:
        yield {"x": helpers.scale(shard), "local": bool(local)}

workers = int(sys.argv[1])
made = datasets.Dataset.from_generator(rows, gen_kwargs={"shards": [1, 2]}, num_proc=workers)
print(list(made["x"]))
"""


def test_from_generator_hits_until_a_helper_changes(datasets, run_script, write_module):
    write_module("helpers.py", "def scale(x): return x * 2")
    printed = run_script(GENERATE, 2)
    assert printed.count("called") == 2 and printed.endswith("[2, 4]\n")
    assert run_script(GENERATE, 1, name="other.py") == "[2, 4]\n"
    write_module("helpers.py", "def scale(x): return x * 30")
    assert run_script(GENERATE, 1) == "called\ncalled\n[30, 60]\n"


def test_from_generator_by_its_arguments(datasets, tmp_path):
    def rows(start=0):
        yield {"x": start}

    def first(generator, **options):
        return datasets.Dataset.from_generator(generator, cache_dir=tmp_path, **options)[0]["x"]

    assert [first(rows, gen_kwargs={"start": start}) for start in (1, 2)] == [1, 2]
    assert first(rows, features=datasets.Features(x=datasets.Value("string"))) == "0"
    assert first(rows) == 0
    assert [first(rows, gen_kwargs={"start": n}, fingerprint="mine") for n in (3, 4)] == [3, 3]
    source = (n for n in range(9))
    assert [first(lambda: [{"x": next(source)}]) for _ in range(2)] == [0, 1]


def test_a_pass_over_an_iterable_dataset_does_not_count(datasets):
    rows = datasets.Dataset.from_dict({"x": [1, 2]}).to_iterable_dataset()
    before = achar.fingerprint(rows)
    next(iter(rows))
    assert achar.fingerprint(rows) == before
    rows.load_state_dict(rows.state_dict())
    assert achar.fingerprint(rows) != before
