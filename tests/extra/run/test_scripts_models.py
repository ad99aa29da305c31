"""Checkpoints whose code reaches the script's models, and loaders that it is looping over."""

import textwrap

import pytest
import torch
from scripts import Script, torch_starter
from torch.utils.data import DataLoader, IterableDataset

import achar

start = pytest.fixture(scope="module")(torch_starter)

SET_UP = """
import torch
from torch import nn
torch.manual_seed(0)
def network(): return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
def train(model, optimizer, extra=lambda: 0):
    loss = model(torch.randn(8, 4)).square().mean() + extra()
    loss.backward()
    if step % 3 == 0:
        optimizer.step(), optimizer.zero_grad()
    return loss.item()
"""
LOOP = """
store = achar.Checkpoints("ck")
obj, done = RESUME (build(), 0)
for step in range(done + 1, 10):
    out = advance(obj)
    if step == 4:
        store.save(obj, step, background=True)
print(out)
"""
RESUMES = ["store.resume(trust=True) or", "store.resume(trust=True) if store.steps() else"]
PROGRAMS = {
    "a function over global weights": """
        model = network()
        optimizer = torch.optim.AdamW(model.parameters(), 0.1)
        def build(): return lambda: train(model, optimizer)
        def advance(function): return function()
    """,
    "a hook that its owner removes": """
        class Doubler:
            def __init__(self, layer): self.handle = layer.register_forward_hook(self.hook)
            def hook(self, module, inputs, output): return output * 2
        model = network()
        doubler = Doubler(model[2])
        build = [model].pop
        def advance(model):
            if step == 6:
                globals()["doubler"].handle.remove()
            return model(torch.randn(8, 4)).sum().item()
    """,
    "a hook that feeds a loss term": """
        activations = {}
        def build():
            model = network()
            model[0].register_forward_hook(lambda _, x, y: activations.update(hidden=y))
            return model, torch.optim.SGD(model.parameters(), 0.1)
        def advance(pair):
            return train(*pair, lambda: sum(a.abs().sum() for a in activations.values()))
    """,
    "a saved optimizer over a global model": """
        model, generator = torch.compile(network(), backend="eager"), torch.Generator()
        class Trainer:
            average = torch.zeros(4)
            def __init__(self):
                self.optimizer = torch.optim.Adam(model.parameters(), 0.1)
                self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self.rate)
                self.row = model._orig_mod[0].weight.detach()[1]
            def rate(self, count): return torch.rand((), generator=generator).item()
            def step(self):
                loss = train(model, self.optimizer)
                if step % 3 == 0:
                    self.schedule.step()
                return loss, self.average.lerp_(self.row, 0.5).tolist()
        build, advance = Trainer, Trainer.step
    """,
}


@pytest.mark.parametrize("resume", RESUMES, ids=["asked", "unasked"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_resume_gives_the_unbroken_result(tmp_path, start, program, resume):
    source = SET_UP + textwrap.dedent(PROGRAMS[program]) + LOOP.replace("RESUME", resume)
    script = Script(tmp_path, source, start)
    assert (script.finish(), script.stderr) == (script.finish(), script.stderr)
    with achar.open(tmp_path / "ck/step-000000004.npz") as archive:
        assert [name for name in archive if name.startswith("<script>")] == []


def test_a_global_model_of_another_shape_is_refused(tmp_path, start):
    program = textwrap.dedent(PROGRAMS["a function over global weights"])
    script = Script(tmp_path, SET_UP + program + LOOP.replace("RESUME", RESUMES[0]), start)
    script.finish()
    script.edit("model = network()", "model = network(); model[2] = nn.Linear(4, 2)")
    assert "model.2.weight is float32 (1, 4) in the checkpoint" in script.fail()


def test_a_load_refuses_to_drop_a_global_model_unless_it_returns_it(tmp_path, start):
    source = """
        import os
        model = network()
        def predict(): return model[0].bias.sum().item()
        if os.path.exists("both.npz"):
            model, predict = achar.load("both.npz", trust=True)
            print(predict())
            model = network()
            achar.load("function.npz", trust=True, code="current")
        nn.init.ones_(model[0].bias)
        achar.save((model, predict), "both.npz"), achar.save(predict, "function.npz")
    """
    script = Script(tmp_path, SET_UP + textwrap.dedent(source), start)
    script.finish()
    assert "function.npz has weights in model" in script.fail()
    assert script.stdout == "4.0\n"


class Numbers(IterableDataset):
    def __iter__(self):
        return iter(range(6))


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": None}, {"num_workers": 1}, {"dataset": Numbers()}]
)
def test_a_loader_is_refused_while_a_loop_is_in_its_epoch(tmp_path, options):
    store, loader = achar.Checkpoints(tmp_path), DataLoader(**{"dataset": range(6)} | options)
    for step, _ in enumerate(loader):
        if step in (0, 3):
            with pytest.raises(achar.SaveError, match="middle of an epoch.*achar.Run"):
                store.save({"loader": loader}, step)
    store.save({"loader": loader}, 6)
    assert store.steps() == [6]


def test_a_loader_saves_with_its_iterator_or_after_a_look_at_one_batch(tmp_path):
    store, loader = achar.Checkpoints(tmp_path), DataLoader(range(6))
    sample = iter(loader)
    next(sample)
    store.save(loader, 0)
    batches = iter(loader)
    next(batches), next(batches)
    store.save((loader, batches), 1)
    assert torch.cat(list(store.resume(trust=True)[0][1])).tolist() == [2, 3, 4, 5]


def test_a_transformers_trainer_is_refused(tmp_path):
    from transformers import Trainer

    with pytest.raises(achar.SaveError, match="transformers.enable.*achar.Run"):
        achar.Checkpoints(tmp_path).save({"trainer": Trainer.__new__(Trainer)}, 1)
