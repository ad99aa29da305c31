"""The names of a module's tensors in an archive."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import achar

WRAPPERS = {
    "plain": lambda module: module,
    "compiled": lambda module: torch.compile(module, backend="eager"),
    "parallel": nn.DataParallel,
    "checkpointed": checkpoint_wrapper,
}


def layer():
    return nn.Linear(2, 2, bias=False)


@pytest.mark.parametrize(("outer", "inner"), list(itertools.permutations(WRAPPERS, 2)))
def test_wrappers_add_no_step(names, outer, inner):
    def wrap(module):
        return WRAPPERS[outer](WRAPPERS[inner](module))

    model = wrap(nn.ModuleDict({"module": wrap(layer()), "head": nn.Sequential(wrap(layer()))}))
    assert names(model) == {"module.weight", "head.0.weight"}
    assert names({"model": model}) == {"model.module.weight", "model.head.0.weight"}


def test_a_saved_dict_keeps_its_keys(saved, names):
    state = torch.compile(nn.DataParallel(layer())).state_dict()
    assert list(achar.load(saved(state))) == list(state)
    assert names(state) == {"_orig_mod.module.weight"}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("order", [1, -1])
def test_optimizer_state_is_named_after_its_parameter(saved, wrapper, order):
    model = WRAPPERS[wrapper](nn.Sequential(nn.Identity(), layer()))
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    run = dict([("optimizer", optimizer), ("model", model)][::order])
    assert {name for name in np.load(saved(run)) if not name.startswith("__achar__/")} == {
        *("model.1.weight", "optimizer.state.1.weight.momentum_buffer")
    }


def test_a_tied_weight_is_one_member_with_both_names(saved, names):
    model = nn.ModuleDict({"embed": nn.Embedding(2, 2), "head": layer()})
    model.head.weight = model.embed.weight
    assert names(model) == {"embed.weight", "head.weight"}
    assert "embed.weight" in np.load(saved(model)) and "head.weight" not in np.load(saved(model))


def test_a_shared_child_has_each_state_dict_name(names):
    model = nn.Sequential(*[nn.Sequential(layer())] * 2)
    assert names({"m": model}) == {"m.0.0.weight", "m.1.0.weight"}


def test_a_module_wins_over_what_was_met_before_it(saved):
    model = nn.Sequential(layer())
    weight = model[0].weight
    run = {"penalty": lambda: weight.sum(), "list": [weight], "child": model[0], "model": model}
    assert "model.0.weight" in np.load(saved(run))


def test_a_model_beside_its_wrapper_has_both_names(names):
    model = layer()
    assert names({"raw": model, "fast": torch.compile(model)}) == {"raw.weight", "fast.weight"}


def test_other_tensors_of_a_module(names):
    model = nn.Sequential(nn.LSTM(2, 2), nn.ParameterList([torch.ones(1)]))
    model.register_buffer("cache", torch.ones(1), persistent=False)
    model[0].mask = torch.ones(1)
    assert {*model.state_dict(), "cache", "0.mask"} <= names(torch.compile(model))
    assert not any(
        "_orig_mod" in name or "_modules" in name for name in names(torch.compile(model))
    )


def test_a_model_inside_an_object_inside_a_model(names):
    model = layer()
    model.teachers = [torch.compile(nn.Sequential(layer()))]
    assert names(model) == {"weight", "teachers.0.0.weight"}
