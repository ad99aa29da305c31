"""Optimizers, schedulers, scalers, hooks and data loaders."""

import warnings

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as schedules
from torch.optim import swa_utils
from torch.utils import data

import achar

X = torch.linspace(-1, 1, 12).reshape(3, 4)
OPTIMIZERS = [
    *(optim.Adadelta, optim.Adafactor, optim.Adagrad, optim.Adam, optim.AdamW, optim.Adamax),
    *(optim.ASGD, optim.LBFGS, optim.NAdam, optim.RAdam, optim.RMSprop, optim.Rprop, optim.SGD),
]
SCHEDULES = {
    "lambda": lambda o: schedules.LambdaLR(o, lambda n: 0.5**n),
    "cycle": lambda o: schedules.CyclicLR(o, 0.01, 0.1, 2, mode="exp_range", gamma=0.9),
    "one cycle": lambda o: schedules.OneCycleLR(o, 0.1, 10),
    "sequence": lambda o: schedules.SequentialLR(
        o, [schedules.LinearLR(o), schedules.MultiStepLR(o, [1])], [3]
    ),
    "average": lambda o: swa_utils.SWALR(o, 0.05),
}


def train(model, optimizer, schedule=None, steps=3):
    def loss():
        optimizer.zero_grad()
        value = model(X).square().mean()
        value.backward()
        return value

    losses = []
    for _ in range(steps):
        losses.append(optimizer.step(loss).item())
        if schedule:
            schedule.step()
    return losses


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_an_optimizer_resumes(restore, kind):
    model = nn.Linear(4, 2)
    run = (model, kind(model.parameters(), lr=0.01))
    train(*run)
    assert train(*restore(run)) == train(*run)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("kind", SCHEDULES)
def test_a_schedule_resumes_without_warnings(restore, kind, steps):
    model = nn.Linear(4, 2)
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    run = (model, optimizer, SCHEDULES[kind](optimizer))
    train(*run, steps=steps)
    assert train(*restore(restore(run))) == train(*run)


def test_a_scaler_and_an_average_resume(restore):
    def step(model, optimizer, scaler, average):
        optimizer.zero_grad()
        scaler.scale(model(X).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        average.update_parameters(model)
        return scaler.get_scale(), average(X).tolist()

    model = nn.Linear(4, 2)
    average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.5))
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    run = (model, optim.Adam(model.parameters()), scaler, average)
    step(*run)
    loaded = restore(run)
    assert [step(*loaded) for _ in range(3)] == [step(*run) for _ in range(3)]


def test_no_new_hook_displaces_a_loaded_one(travel):
    travel(
        """
        import torch
        seen, model = [], torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters())
        optimizer.note = "kept"
        model.register_forward_hook(lambda *_: seen.append("forward"), with_kwargs=True)
        model.register_full_backward_hook(lambda *_: seen.append("backward"))
        model.weight.register_hook(lambda _: seen.append("weight"))
        optimizer.register_step_post_hook(lambda *_: seen.append("step"))
        model.register_load_state_dict_pre_hook(lambda module, *_: seen.append(module))
        obj = (seen, model, optimizer)
        """,
        """
        import torch
        seen, model, optimizer = obj
        for _ in range(6):
            for register in (model.register_forward_hook, model.register_full_backward_hook,
                             model.weight.register_hook, optimizer.register_step_post_hook):
                register(lambda *_: None).remove()
        model(torch.ones(1, requires_grad=True)).backward()
        optimizer.step()
        model.load_state_dict(model.state_dict())
        assert seen.pop() is model and optimizer.note == "kept"
        assert sorted(seen) == ["backward", "forward", "step", "weight"]
        """,
    )


def test_an_optimizer_with_its_own_state_keeps_its_hooks(restore):
    class Counting(optim.SGD):
        def __getstate__(self):
            return {**super().__getstate__(), "count": 1}

    optimizer, seen = Counting([nn.Parameter(torch.ones(1))]), []
    optimizer.register_step_pre_hook(lambda *_: seen.append("step"))
    optimizer, seen = restore((optimizer, seen))
    optimizer.step()
    assert optimizer.count == 1 and seen == ["step"]


def seeded():
    return torch.Generator().manual_seed(3)


class Backwards(data.Sampler):
    def __len__(self):
        return 22

    def __iter__(self):
        yield from range(21, -1, -1)


class Counter(data.IterableDataset):
    def __iter__(self):
        return iter(range(22))


ITEMS = range(22)
LOADERS = {
    "in order": lambda: {"batch_size": 4},
    "shuffled": lambda: {"batch_size": 4, "shuffle": True, "generator": seeded()},
    "global seed": lambda: {"batch_size": 4, "shuffle": True, "drop_last": True},
    "unbatched": lambda: {"batch_size": None, "shuffle": True},
    "replacement": lambda: {"sampler": data.RandomSampler(ITEMS, True, 70, seeded())},
    "oversampled": lambda: {"sampler": data.RandomSampler(ITEMS, False, 50, seeded())},
    "weighted": lambda: {"batch_size": 3, "sampler": data.WeightedRandomSampler([1] * 22, 20)},
    "subset": lambda: {"batch_size": 2, "sampler": data.SubsetRandomSampler(range(5, 20))},
    "distributed": lambda: {"batch_size": 2, "sampler": data.DistributedSampler(ITEMS, 2, 1)},
    "own sampler": lambda: {"batch_size": 4, "sampler": Backwards()},
    "own batches": lambda: {"batch_sampler": [[n, n + 1] for n in range(9)]},
    "iterable": lambda: {"batch_size": 4, "dataset": Counter()},
}


def listed(batches):
    return [torch.as_tensor(batch).tolist() for batch in batches]


@pytest.mark.parametrize("taken", [0, 2, 5])
@pytest.mark.parametrize("kind", LOADERS)
def test_a_loader_resumes_mid_epoch_and_the_save_disturbs_nothing(restore, kind, taken):
    def start():
        torch.manual_seed(0)
        loader = data.DataLoader(**{"dataset": ITEMS, **LOADERS[kind]()})
        batches = iter(loader)
        for _ in range(taken):
            next(batches)
        return loader, batches

    def finish(loader, batches):
        return listed(batches), listed(loader)

    expected = finish(*start())
    run = start()
    seed = torch.get_rng_state()
    loaded = restore(restore(run))
    assert finish(*run) == expected
    torch.set_rng_state(seed)
    assert finish(*loaded) == expected


def test_a_position_that_cannot_be_known_is_refused(saved):
    class Drawing(Backwards):
        def __iter__(self):
            for _ in range(22):
                yield torch.randint(22, ()).item()

    def start():
        torch.manual_seed(0)
        batches = iter(data.DataLoader(ITEMS, sampler=Drawing()))
        next(batches)
        return batches

    expected, batches = listed(start()), start()
    with pytest.raises(achar.SaveError, match="achar.Run"):
        saved(batches)
    assert listed(batches) == expected


def test_workers_save_between_epochs_only(restore):
    loader = data.DataLoader(ITEMS, 4, shuffle=True, generator=seeded(), num_workers=1)
    batches = iter(loader)
    next(batches)
    with pytest.raises(achar.SaveError, match="achar.Run"):
        restore(batches)
    list(batches)
    with warnings.catch_warnings(action="error", category=UserWarning):
        loaded = restore(loader)
    assert listed(loaded) == listed(loader)


def test_running_persistent_workers_are_refused_in_a_file_and_restarted_in_a_pickle(tmp_path):
    loader = data.DataLoader(ITEMS, 4, num_workers=1, persistent_workers=True)
    achar.save(loader, tmp_path / "unstarted.npz")
    expected = listed(loader)
    with pytest.raises(achar.SaveError, match="achar.Run"):
        achar.save(loader, tmp_path / "started.npz")
    assert listed(achar.pickle.loads(achar.pickle.dumps(loader))) == listed(loader) == expected
