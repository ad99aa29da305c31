"""A script's own pytree nodes, and subclasses whose pickling cannot work."""

import pytest
import torch
from torch.utils import _pytree

import achar


class Lookahead(torch.optim.Optimizer):
    def __init__(self, inner):
        self.inner, self.steps = inner, 0

    @property
    def param_groups(self):
        return self.inner.param_groups

    def step(self):
        self.steps += 1
        self.inner.step()


class Delegating(Lookahead):
    def __getstate__(self):
        return self.inner.__getstate__()

    def __setstate__(self, state):
        self.inner.__setstate__(state)


class Forgetful(Lookahead):
    """Its state lacks what torch's `__setstate__` reads, as in pytorch_optimizer."""

    def __init__(self, inner):
        super().__init__(inner)
        self.defaults = inner.defaults
        self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks = {}, {}

    def __getstate__(self):
        return {"inner": self.inner}


class Average(torch.nn.Linear):
    """Its `__new__` needs an argument, as in ema_pytorch."""

    def __new__(cls, size):
        return super().__new__(cls)

    def __init__(self, size):
        super().__init__(size, 1)


def set_up(wrapper):
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = wrapper(torch.optim.Adam([weight], lr=0.1))
    return weight, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)


def advance(weight, optimizer, scheduler):
    weight.grad = weight.detach() ** 2
    optimizer.step()
    scheduler.step()
    return weight.tolist(), optimizer.steps


@pytest.mark.parametrize("way", ["resume", "restore"])
@pytest.mark.parametrize("wrapper", [Lookahead, Delegating, Forgetful])
def test_a_wrapping_optimizer_goes_on(tmp_path, wrapper, way):
    training, store = set_up(wrapper), achar.Checkpoints(tmp_path)
    advance(*training)
    store.save(training, 1)
    if way == "resume":
        copy = store.resume(trust=True)[0]
    else:
        store.restore(copy := set_up(wrapper))
    assert [advance(*copy) for _ in range(2)] == [advance(*training) for _ in range(2)]


def test_a_module_whose_new_needs_arguments(tmp_path):
    saved, restored, filled, store = Average(2), Average(2), Average(2), achar.Checkpoints(tmp_path)
    store.save(saved, 1)
    store.restore(restored)
    achar.load_into(filled, store.path(1))
    resumed, _ = store.resume(trust=[f"{__name__}.Average"])
    assert all(each.weight.equal(saved.weight) for each in (restored, filled, resumed))


def test_a_class_is_still_a_pytree_node(run_script, tmp_path):
    run_script(
        """
        import achar, dataclasses, torch
        from torch.utils import _pytree
        @dataclasses.dataclass
        class Batch: x: int; y: int
        torch.export.register_dataclass(Batch, serialized_type_name="tests.Batch")
        @dataclasses.dataclass(frozen=True)
        class Mode: name: str
        _pytree.register_constant(Mode)
        achar.save([Batch(1, 2), Mode("fast")], "batch.npz")
        """
    )
    batch, mode = achar.load(tmp_path / "batch.npz", trust=True)
    leaves = _pytree.tree_leaves_with_path([batch, mode])
    assert [(_pytree.keystr(path), leaf) for path, leaf in leaves] == [("[0].x", 1), ("[0].y", 2)]
    assert "tests.Batch" in _pytree.treespec_dumps(_pytree.tree_structure(batch))
