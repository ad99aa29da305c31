"""Libraries that keep state for the whole process: accelerate, sacred, absl, loguru, datasets."""

import json
import os
import pickle
import shutil

import datasets
import pytest
from loguru import logger
from scripts import Script, torch_starter

import achar


@pytest.fixture(scope="module")
def start():
    yield from torch_starter("import accelerate, sacred")


ACCELERATED = """
import sys, torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState

class Trainer:
    def __init__(self):
        torch.manual_seed(0)
        self.accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3, **OPTIONS)
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.AdamW(model.parameters(), 0.1)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.9)
        loader = torch.utils.data.DataLoader(torch.randn(16, 4), 2, shuffle=True)
        self.parts = self.accelerator.prepare(model, optimizer, schedule, loader)

    def learn(self, batch):
        model, optimizer, schedule, _ = self.parts
        with self.accelerator.accumulate(model):
            self.accelerator.backward(model(batch).square().mean())
            optimizer.step(), schedule.step(), optimizer.zero_grad()

    def epoch(self):
        for batch in self.parts[3]:
            self.learn(batch)
        self.learn(torch.randn(2, 4))  # This leaves an accumulation unfinished.

store = achar.Checkpoints("store")
if store.steps():
    achar.load(store.path(2), trust=True)
    assert not AcceleratorState._shared_state and not GradientState._shared_state
if "early" in sys.argv:
    Accelerator(cpu=True, **OPTIONS)
if "restore" in sys.argv:
    done = store.restore(trainer := Trainer())
else:
    trainer, done = store.resume(trust=True) or (Trainer(), 0)
for epoch in range(done + 1, 5):
    trainer.epoch()
    if epoch == 2:
        store.save(trainer, epoch)
assert vars(trainer.accelerator.gradient_state) is vars(GradientState())
print(done, trainer.parts[0].weight.tolist(), trainer.parts[2].get_last_lr())
"""


@pytest.mark.parametrize("options", [{}, {"mixed_precision": "bf16"}])
def test_a_prepared_trainer_resumes_exactly(tmp_path, start, options):
    script = Script(tmp_path, f"OPTIONS = {options}\n{ACCELERATED}", start)
    unbroken = script.finish()
    for way in ("late", "early", "restore"):
        assert script.finish(way) == "2" + unbroken[1:], way


EXPERIMENT = """
import sacred
experiment = sacred.Experiment("fit", save_git_info=False)
experiment.observers.append(sacred.observers.FileStorageObserver("runs"))
experiment.add_config(steps=2, scale=3)

@experiment.capture
def noise(scale, _seed):
    return scale * _seed

class Trainer:
    @experiment.capture
    def __init__(self, _run, _log, _config, _rnd):
        self.run, self.log, self.config, self.rnd = _run, _log, _config, _rnd
        self.noise, self.seen = noise, []
        _run.info["began"] = True

    @experiment.capture
    def step(self, _rnd):
        self.seen.append((self.noise(), int(1e9 * self.rnd.random()), int(1e9 * _rnd.random())))
        self.run.log_scalar("count", len(self.seen))
        experiment.log_scalar("scale", self.config["scale"])
        self.log.info("stepped")
"""
MAIN = """
import sys

@experiment.main
def main(_run):
    store = achar.Checkpoints(sys.argv[1])
    if "restore" in sys.argv:
        store.restore(trainer := Trainer())
    else:
        trainer, _ = store.resume(trust=True) or (Trainer(), 0)
    assert trainer.run is _run and trainer.noise is noise and _run.info["began"]
    while len(trainer.seen) < trainer.config["steps"]:
        trainer.step()
    store.save(trainer, len(trainer.seen))
    return trainer.seen

print(experiment.run(config_updates={"steps": int(sys.argv[2]), "seed": 1}).result)
"""
OUTSIDE = """
trainer = achar.load("parts/step-000000006.npz", trust=True)
assert trainer.run.config["scale"] == 3 and not trainer.run.observers
trainer.run.log_scalar("count", 0)
print(trainer.seen)
"""


@pytest.mark.parametrize("home", ["script", "module"])
def test_a_trainer_resumes_in_a_new_run_of_its_experiment(tmp_path, start, home):
    head = EXPERIMENT if home == "script" else "from fit import Trainer, experiment, noise\n"
    script = Script(tmp_path, head + MAIN, start, {"fit.py": EXPERIMENT})
    unbroken = script.finish("whole", "6")
    script.finish("parts", "2"), script.finish("parts", "4", "restore")
    assert script.finish("parts", "6") == unbroken
    assert '"count"' in (tmp_path / "runs/4/metrics.json").read_text()
    assert Script(tmp_path, OUTSIDE, start).finish() == unbroken
    script.finish("whole", "8")
    assert json.loads((tmp_path / "runs/5/metrics.json").read_text())["count"]["steps"] == [6, 7]


FLAGGED = """
from absl import app, flags
FLAGS, STEPS = flags.FLAGS, flags.DEFINE_integer("steps", 0, "")
flags.DEFINE_integer("rate", 64, "")

class Trainer:
    def train(self, done):
        for _ in range(done, STEPS.value):
            print(FLAGS.rate)
            FLAGS.rate //= 2

def main(_):
    store = achar.Checkpoints("store")
    trainer, done = store.resume(trust=True) or (Trainer(), 0)
    trainer.train(done)
    store.save(trainer, STEPS.value)

app.run(main)
"""


def test_a_trainer_that_reads_absls_flags_resumes(tmp_path):
    script = Script(tmp_path, FLAGGED)
    assert (script.finish("--steps=2") + script.finish("--steps=3")).split() == ["64", "32", "16"]


def test_loguru_writes_to_the_sinks_of_the_loading_process():
    stream, lines = achar.pickle.dumps([logger, logger.bind(task=7).info]), []
    sink = logger.add(lines.append, format="{extra[task]} {message}")
    plain, inform = pickle.loads(stream)
    inform("done")
    logger.remove(sink)
    assert plain is logger and lines == ["7 done\n"]


def test_a_dataset_on_the_disk_is_checked(tmp_path):
    def write(name, start):
        datasets.Dataset.from_dict({"x": range(start, start + 50)}).save_to_disk(tmp_path / name)

    def replace_by(name):
        shutil.rmtree(tmp_path / "data")
        os.rename(tmp_path / name, tmp_path / "data")

    write("data", 0), write("same", 0), write("other", 1)
    store, data = achar.Checkpoints(tmp_path / "store"), datasets.load_from_disk(tmp_path / "data")
    store.save([data.select(range(5, 9))], 1)
    replace_by("same")
    assert store.resume(trust=True)[0][0][0] == {"x": 5}
    assert store.restore([datasets.load_from_disk(tmp_path / "data").select(range(5, 9))]) == 1
    with achar.open(store.path(1)) as archive, pytest.raises(achar.UntrustedError):
        store.resume(trust=archive.needs)
    replace_by("other")
    with pytest.raises(achar.LoadError, match=r"data.*\.arrow.*other content"):
        store.resume(trust=True)
    store.save(data, 2)  # Its file is gone, so its rows are stored.
    assert store.resume(trust=True)[0][0] == {"x": 0}
