"""Putting a checkpoint into live modules and optimizers."""

import copy
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.utils.data import DataLoader, TensorDataset
from torch_samples import MODELS, X

import achar

pytestmark = pytest.mark.filterwarnings("ignore")


class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(0.1))
        self.rnn = nn.GRU(width, width)
        self.head = nn.utils.parametrizations.weight_norm(nn.Linear(width, 1))
        self.register_buffer("cache", torch.zeros(1), persistent=False)
        self.register_buffer("mean", None)
        self.squash, self.calls = lambda x: x.tanh(), 0
        self.handle = self.head.register_forward_hook(lambda module, inputs, output: output * 2)

    def forward(self, x):
        self.calls += 1
        self.cache, self.mean = torch.cat([self.cache, torch.rand(1)]), x.mean()
        return self.head(self.squash(self.rnn(self.body(x))[0])) + self.cache.sum() / self.calls


class Trainer:
    def __init__(self, seed):
        torch.manual_seed(seed)
        self.step, self.best, self.loss = 0, None, None
        model = Net()
        model.body.requires_grad_(False)
        rest = [*model.rnn.parameters(), *model.head.parameters()]
        self.optimizer = torch.optim.AdamW(rest, lr=0.1)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda n: 0.9**n)
        self.scaler, self.model = torch.amp.GradScaler("cpu", growth_interval=2), model
        data = TensorDataset(torch.linspace(0, 1, 24).reshape(8, 3))
        self.loader = DataLoader(
            data, 4, shuffle=True, generator=torch.Generator().manual_seed(seed)
        )

    def train(self, steps):
        for _ in range(steps):
            self.step += 1
            if self.step == 3:
                self.model.body.requires_grad_(True)[1].eval()
                self.optimizer.add_param_group({"params": self.model.body.parameters(), "lr": 0.01})
                self.best = copy.deepcopy(self.model.body)
            self.model.body[2].p *= 1.1
            self.loss = self.model(*next(iter(self.loader))).square().mean()
            self.scaler.scale(self.loss).backward()
            if self.step % 2 == 0:
                self.scaler.step(self.optimizer)
                self.scaler.update()
                self.optimizer.zero_grad()
                if self.step < 3:
                    self.scheduler.step()
        return self


def values(*modules):
    return [tensor.tolist() for module in modules for tensor in module.state_dict().values()]


@pytest.fixture
def store(tmp_path):
    return achar.Checkpoints(tmp_path / "run")


@pytest.fixture
def restored(store):
    def restore(saved, live, **options):
        store.save(saved, 1, durable=False)
        assert store.restore(live, **options) == 1
        return live

    return restore


@pytest.mark.parametrize("at", [1, 5])
def test_training_goes_on_exactly_with_no_trust(store, at):
    first = Trainer(0).train(at)
    store.save(first, at)
    first.train(5)
    second = Trainer(1)
    held = [(tensor, tensor.data_ptr(), tensor._version) for tensor in second.model.parameters()]
    assert store.restore(second) == at
    for now, (tensor, address, version) in zip(second.model.parameters(), held, strict=True):
        assert now is tensor and now.data_ptr() == address and now._version > version
    second.train(5)
    assert values(second.model, second.best) == values(first.model, first.best)
    assert second.loss == first.loss and second.scaler.get_scale() == first.scaler.get_scale()


def test_classes_that_are_stored_by_value(restored):
    def make():
        class Local(nn.Linear):
            def forward(self, x):
                return self.act(super().forward(x))

        model = Local(4, 2)
        model.act = lambda x: x * 2
        return model

    saved = make()
    assert torch.equal(restored(saved, make())(X), saved(X))


def parts(width=4, make=torch.optim.Adam, dtype=torch.float32):
    model = nn.Sequential(nn.Linear(2, width), nn.BatchNorm1d(width)).to(dtype)
    optimizer = make(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    return {"optimizer": optimizer, "model": model, "scheduler": scheduler}


def stepped(state):
    state["model"](torch.rand(3, 2, dtype=state["model"][0].weight.dtype)).sum().backward()
    state["optimizer"].step(), state["scheduler"].step()
    return state


FORMS = {
    "objects": lambda state: state,
    "state_dicts": lambda state: {key: value.state_dict() for key, value in state.items()},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("make", [torch.optim.Adam, torch.optim.Adafactor])
def test_an_optimizers_state_is_not_rounded(restored, form, make):
    saved, live = stepped(parts(4, make, torch.bfloat16)), parts(4, make, torch.bfloat16)
    wanted = saved["optimizer"].state[saved["model"][0].weight]
    wanted.update({key: torch.rand(value.shape) for key, value in wanted.items()})
    assert restored(FORMS[form](saved), dict(live)) == live
    state = live["optimizer"].state[live["model"][0].weight]
    assert all(torch.equal(state[key], value) for key, value in wanted.items())
    assert live["optimizer"].param_groups[0]["params"][0] is live["model"][0].weight
    assert values(live["model"]) == values(saved["model"]) and live["scheduler"].last_epoch == 1


@pytest.mark.parametrize("form", FORMS)
def test_a_mismatch_lists_everything_and_changes_nothing(restored, form):
    live = parts(5) | {"ema": nn.Linear(1, 1)}
    live["model"].append(nn.Linear(1, 1))
    before = values(live["model"])
    with pytest.raises(achar.LoadError) as raised:
        restored(FORMS[form](stepped(parts())), live)
    for name in ("model.0.weight is float32 (4, 2)", "model.1.running_var", "model.2", "ema is"):
        assert name in str(raised.value)
    assert values(live["model"]) == before and not live["optimizer"].state


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("live", [lambda: parts(5), lambda: parts(make=torch.optim.SGD)])
def test_an_optimizer_alone_is_checked_too(restored, form, live):
    with pytest.raises(achar.LoadError, match="does not fit"):
        saved = FORMS[form](stepped(parts()))
        restored({"optimizer": saved["optimizer"]}, {"optimizer": live()["optimizer"]})


@pytest.mark.parametrize("form", FORMS)
def test_ties_have_to_agree(restored, form):
    def state(is_tied):
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        model[1].weight = model[0 if is_tied else 1].weight
        return {"model": model}

    saved = state(True)
    assert values(restored(FORMS[form](saved), state(True))["model"]) == values(saved["model"])
    with pytest.raises(achar.LoadError, match="1.weight"):
        restored(FORMS[form](state(False)), state(True))


@pytest.mark.parametrize("theirs", [False, True])
@pytest.mark.parametrize("ours", [False, True])
def test_either_side_may_be_wrapped(restored, theirs, ours):
    def state(is_wrapped):
        model = nn.Linear(2, 2)
        wrapper = torch.compile(nn.DataParallel(model), backend="eager") if is_wrapped else model
        return {"model": wrapper, "inner": model}

    saved, live = state(theirs), state(ours)
    saved["model"].eval()
    assert restored(saved, dict(live)) == live and not live["model"].training
    assert values(live["inner"]) == values(saved["inner"])


def test_a_checkpoint_wrapper_is_restored_into_a_plain_module(restored):
    saved, live = nn.Linear(2, 2), nn.Linear(2, 2)
    restored({"model": checkpoint_wrapper(saved)}, {"model": live})
    assert values(live) == values(saved)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", MODELS)
def test_packed_and_quantized_modules(restored, kind, form):
    saved, live = MODELS[kind](), MODELS[kind]()
    is_scripted = (kind, form) == ("mkldnn", "objects")
    if is_scripted or kind in ("dynamic recurrent", "dynamic cell"):
        with pytest.raises(achar.LoadError, match="load_into"):
            restored(FORMS[form]({"m": saved}), {"m": live})
    else:
        restored(FORMS[form]({"m": saved}), {"m": live})
        assert repr(live(X)) == repr(saved(X))


def test_a_lazy_module_and_a_sparse_buffer(restored):
    saved, live = nn.LazyLinear(2), nn.LazyLinear(2)
    saved.register_buffer("graph", torch.eye(2).to_sparse())
    live.register_buffer("graph", graph := torch.ones(2, 2).to_sparse())
    expected, weight = saved(X), live.weight
    restored(saved, live)
    assert torch.equal(live(X), expected) and live.weight is weight
    assert graph.to_dense().tolist() == [[1, 0], [0, 1]]


def test_a_batch_is_never_written_through(restored):
    data = torch.arange(12.0).reshape(6, 2)
    array = data.clone().numpy()
    live = {"view": data[:2], "lent": (lent := torch.from_numpy(array[:2]))}
    restored({"view": data[4:].clone(), "lent": data[2:4].clone()}, live)
    assert data.flatten().tolist() == array.ravel().tolist() == list(range(12))
    assert torch.equal(live["view"], data[4:]) and torch.equal(lent, data[2:4])


def test_weights_that_are_views_or_strided_are_written_through(restored):
    flat, saved = torch.zeros(20), nn.Conv2d(2, 2, 2)
    live = nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last)
    live.bias.data = flat[4:8:2]
    restored(saved, live)
    assert values(live) == values(saved) and flat[6] == saved.bias[1] and not flat[5]


def test_a_flat_buffer_stays_under_its_weights(restored):
    def flattened():
        model = nn.Linear(2, 1)
        model.flat = torch.rand(3)
        nn.utils.vector_to_parameters(model.flat, model.parameters())
        return model

    saved = flattened()
    live = restored(saved, flattened())
    assert torch.equal(live.flat, saved.flat) and live.weight.data_ptr() == live.flat.data_ptr()


def test_a_gradient_that_was_not_saved_is_cleared(restored):
    assert restored(parts(), stepped(parts()))["model"][0].weight.grad is None


def test_objects_of_the_first_release(store, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(Path(__file__).parents[2] / "golden/1/scheduled.npz", store.path(1))
    saved = achar.load(store.path(1), trust=True)
    blanks = [nn.Parameter(p.detach() + 1) for p in saved[0].param_groups[0]["params"]]
    optimizer = torch.optim.SGD(blanks, lr=9.0)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 7)
    store.restore((optimizer, scheduler))
    assert optimizer.param_groups[0]["lr"] == 0.5 and scheduler.step_size == 1
    assert all(map(torch.equal, blanks, saved[0].param_groups[0]["params"]))
