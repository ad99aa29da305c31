"""Scripts that train with torch resume to the bit."""

# Scripts are easier to compare with one statement to a line.
# ruff: noqa: C408, E501

import textwrap

import numpy as np
import pytest
import torch
from scripts import Script, torch_starter

import achar

start = pytest.fixture(scope="module")(torch_starter)

SET_UP = """
import copy, random, numpy as np, torch
from torch import nn, optim
from torch.utils.data import DataLoader, Dataset
torch.manual_seed(0), random.seed(0), np.random.seed(0)

class Noisy(Dataset):
    def __len__(self):
        return 28
    def __getitem__(self, index):
        return torch.full((4,), index / 28) + torch.randn(4) + random.random() + np.random.rand()

model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
optimizer = optim.AdamW(model.parameters(), 0.01)
loader = DataLoader(Noisy(), 4, shuffle=True)
"""
STEP = "loss = model(x).square().mean(); loss.backward(); optimizer.step(); optimizer.zero_grad()"


def script_of(tmp_path, start, set_up="", body=STEP, above="", below="", result="0"):
    def block(source, depth):
        return textwrap.indent(textwrap.dedent(source).replace("STEP", STEP), " " * depth)

    lines = [
        SET_UP,
        block(set_up, 0),
        'run = achar.Run("saved", every_steps=3)',
        "for epoch in run.loop(range(4)):",
        block(above, 4),
        "    for i, x in run.loop(enumerate(loader)):",
        block(body, 8),
        "        tick()",
        block(below, 4),
        f"print([t.double().sum().item() for t in model.state_dict().values()], {result})",
    ]
    return Script(tmp_path, "\n".join(lines), start)


CASES = {
    "workers": dict(set_up="loader = DataLoader(Noisy(), 4, shuffle=True, num_workers=2)"),
    "persistent workers, also in validation": dict(
        set_up="""
        loader = DataLoader(Noisy(), 4, shuffle=True, num_workers=2, persistent_workers=True)
        held_out, scores = DataLoader(Noisy(), 7, num_workers=1, persistent_workers=True), []
        """,
        above="model.eval(); scores.append(sum(model(x).sum().item() for x in held_out)); model.train()",
        result="scores",
    ),
    "a loader made each epoch": dict(
        above="loader = DataLoader(Noisy(), 4, shuffle=True, generator=torch.Generator().manual_seed(epoch))"
    ),
    "numeric settings that the loop changes": dict(
        below="""
        if epoch == 0:
            torch.set_default_dtype(torch.float64), model.double(), optimizer.state.clear()
            torch.set_float32_matmul_precision("high"); torch.backends.cudnn.benchmark = True
        """,
        result="torch.get_float32_matmul_precision(), torch.backends.cudnn.benchmark",
    ),
    "accumulated gradients": dict(
        body="model(x).square().mean().backward()\nif i % 4 == 3: optimizer.step(), optimizer.zero_grad(False)"
    ),
    "schedulers": dict(
        set_up="""
        schedules = optim.lr_scheduler
        inner = [schedules.LinearLR(optimizer, 0.1, total_iters=5), schedules.CosineAnnealingLR(optimizer, 30)]
        schedule, plateau = schedules.SequentialLR(optimizer, inner, [5]), schedules.ReduceLROnPlateau(optimizer, patience=0)
        """,
        body="STEP; schedule.step()",
        below="plateau.step(loss.item())",
    ),
    "thawing, with a further group": dict(
        set_up="model[0].requires_grad_(False); optimizer = optim.Adam(model[1:].parameters(), 0.01)",
        above="""
        if epoch == 1:
            model[0].requires_grad_(True)
            optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.1})
        """,
    ),
    "a new optimizer and a new layer": dict(
        above="""
        if epoch:
            model.append(nn.Linear(1, 1))
            optimizer = optim.SGD(model.parameters(), 0.01, momentum=0.9)
            schedule = optim.lr_scheduler.StepLR(optimizer, 2, 0.9)
        """,
        body="STEP\nif epoch: schedule.step()",
    ),
    "the best model and its weights": dict(
        set_up="best, scores = None, []",
        below="best, weights = copy.deepcopy(model), model.state_dict(); scores.append(loss)",
        result="best[0].weight.sum().item(), weights['0.bias'].tolist(), torch.stack(scores).tolist()",
    ),
    "mixed precision": dict(
        set_up="scaler = torch.amp.GradScaler('cpu', growth_interval=4); cast = torch.autocast('cpu', torch.bfloat16)",
        body="""
        with cast:
            loss = model(x).square().mean()
        scaler.scale(loss).backward(), scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
        """,
        result="scaler.get_scale()",
    ),
    "half weights with an average": dict(
        set_up="model.bfloat16(); average = {n: p.detach().float().clone() for n, p in model.named_parameters()}",
        body="x = x.bfloat16(); STEP\nfor n, p in model.named_parameters(): average[n].lerp_(p.detach().float(), 0.1)",
        result="average['0.bias'].tolist()",
    ),
    "a closure": dict(
        set_up="optimizer = optim.LBFGS(model.parameters(), 0.1, max_iter=2)",
        body="""
        def closure():
            optimizer.zero_grad()
            (loss := model(x).square().mean()).backward()
            return loss
        optimizer.step(closure)
        """,
    ),
    "a recurrent state": dict(
        set_up="model = nn.LSTM(4, 3); optimizer = optim.SGD(model.parameters(), 0.1); hidden = None",
        body="""
        out, hidden = model(x, hidden and tuple(h.detach() for h in hidden))
        out.square().mean().backward(), optimizer.step(), optimizer.zero_grad()
        """,
    ),
    "data replaced by hand": dict(
        body="model(x).square().mean().backward()\nfor p in model.parameters(): p.data = p.data - 0.01 * p.grad; p.grad = None"
    ),
    "spectral norm, pruning and hooks": dict(
        set_up="from torch.nn.utils import prune\nnn.utils.parametrizations.spectral_norm(model[0]); seen = []",
        above="prune.l1_unstructured(model[3], 'weight', 1)\nmodel[2].register_forward_hook(lambda m, i, o: o * 0.9)",
    ),
    "a lazy layer": dict(
        set_up="model[0] = nn.LazyLinear(8); optimizer = optim.Adam(model.parameters(), 0.01)"
    ),
    "sparse gradients": dict(
        set_up="model = nn.Embedding(9, 2, sparse=True); optimizer = optim.SparseAdam(model.parameters())",
        body="model(x.long() % 9).square().sum().backward()\nif i % 2: optimizer.step(), optimizer.zero_grad()",
    ),
    "a distribution": dict(
        body="policy = torch.distributions.Normal(model(x), 1.0); x = x + policy.sample(); STEP",
    ),
    "compiled": dict(set_up="model = torch.compile(model, backend='eager')"),
    "a tracker": dict(
        set_up="import logging; logging.basicConfig(filename='log'); model.log = logging.getLogger('a')",
        body="STEP; model.log.warning('step')",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_resumes_exactly(tmp_path, start, name):
    script = script_of(tmp_path, start, **CASES[name])
    if "pruning" in name:
        script.edit(
            "every_steps=3", "every_steps=3, trust=[prune.L1Unstructured, prune.PruningContainer]"
        )
    script.check()


def test_an_unseeded_script_goes_on_as_it_would_have(tmp_path, start):
    script = script_of(tmp_path, start, body="STEP; print(loss.item(), flush=True)")
    script.edit("torch.manual_seed(0), random.seed(0), np.random.seed(0)", "")
    script.edit("every_steps=3", "every_steps=4")
    script.kill(7)
    before = script.stdout.splitlines()
    assert script.finish().splitlines()[:3] == before[4:]


def test_an_unseeded_split_is_refused(tmp_path, start):
    set_up = "torch.seed(); train, test = torch.utils.data.random_split(Noisy(), [20, 8])"
    script = script_of(tmp_path, start, set_up + "\nloader = DataLoader(train, 4)")
    script.kill(8)
    assert "the data in train.indices is different" in script.fail()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("parameters(), 0.01", "parameters(), 0.02", "optimizer.defaults.lr was 0.01 and is 0.02"),
        ("nn.Linear(8, 1)", "nn.Linear(8, 2)", "model.3.weight is float32 (1, 8) in the checkpoint"),
        ("nn.Linear(8, 1)", "nn.Linear(8, 1), nn.Linear(1, 1)", "model.4.weight is in the script"),
        ("nn.Dropout(0.3)", "nn.Dropout(0.4)", "model.2.p was 0.3 and is 0.4"),
        ("optim.AdamW", "optim.RMSprop", "optimizer"),
        ("Noisy(), 4,", "Noisy(), 2,", "its sampler gives other indices"),
    ],
)  # fmt: skip
def test_another_set_up_is_named(tmp_path, start, old, new, message):
    script = script_of(tmp_path, start)
    script.kill(11)
    script.edit(old, new)
    assert message in script.fail()


def test_a_graph_across_a_checkpoint_is_never_cut_in_silence(tmp_path, start):
    body = "total = total + model(x).square().mean()"
    below = "total.backward(), optimizer.step()"
    script = script_of(tmp_path, start, body=body, above="total = 0", below=below)
    script.kill(5)
    assert "autograd graph" in script.fail()


def test_a_checkpoint_opens_by_parameter_name(tmp_path, start, command):
    script = script_of(tmp_path, start, below="torch.save(model.state_dict(), 'last.pt')")
    script.finish()
    path, weights = tmp_path / "saved" / "step-000000028.npz", torch.load(tmp_path / "last.pt")
    assert all(np.array_equal(np.load(path)[f"model.{name}"], t) for name, t in weights.items())
    assert torch.equal(achar.load(path)["model.3.bias"], weights["3.bias"])
    assert "variables  epoch, i, loss, model, optimizer, x\n" in command("info", path).stdout


def test_spawned_workers(tmp_path):
    head, _, tail = script_of(tmp_path, None).source.partition("model = nn.Sequential")
    options = (
        "shuffle=True, num_workers=1, persistent_workers=True, multiprocessing_context='spawn'"
    )
    main = textwrap.indent(f"model = nn.Sequential{tail}".replace("shuffle=True", options), "    ")
    script = Script(tmp_path, f"{head}if __name__ == '__main__':\n{main}")
    expected = script.without_achar()
    script.kill(12)
    assert script.finish() == expected and script.ticks < 28
