"""A script's own pytree nodes, and optimizers that skip the base constructor."""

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


def set_up():
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = Lookahead(torch.optim.Adam([weight], lr=0.1))
    return weight, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)


def advance(weight, optimizer, scheduler):
    weight.grad = weight.detach() ** 2
    optimizer.step()
    scheduler.step()
    return weight.tolist(), optimizer.steps


@pytest.mark.parametrize("way", ["resume", "restore"])
def test_a_wrapping_optimizer_goes_on(tmp_path, way):
    training, store = set_up(), achar.Checkpoints(tmp_path)
    advance(*training)
    store.save(training, 1)
    if way == "resume":
        copy = store.resume(trust=True)[0]
    else:
        store.restore(copy := set_up())
    assert [advance(*copy) for _ in range(2)] == [advance(*training) for _ in range(2)]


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
