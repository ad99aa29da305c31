"""Modules whose weights are packed, quantized or computed."""

import socket

import numpy as np
import pytest
import torch
from torch import nn
from torch_samples import MODELS, Packed, X

import achar

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("kind", MODELS)
def test_round_trip(restore, kind):
    model = MODELS[kind]()
    expected = model(X)
    loaded = restore(restore(model))
    assert torch.equal(loaded(X), expected) and torch.equal(model(X), expected)
    assert repr(loaded) == repr(model) and list(loaded.state_dict()) == list(model.state_dict())
    loaded.load_state_dict(MODELS[kind]().state_dict())


@pytest.mark.parametrize("kind", MODELS)
def test_dense_weights_have_their_state_dict_names(saved, kind):
    model = MODELS[kind]()
    members = np.load(saved({"model": model}))
    for name, value in model.state_dict().items():
        if isinstance(value, torch.Tensor):
            dense = value.int_repr() if value.is_quantized else value.to_dense()
            suffix = ".int_repr" if value.is_quantized else ""
            assert np.array_equal(members[f"model.{name}{suffix}"], dense.detach()), name


def test_a_quantized_linear_layer_is_unpacked(saved):
    model = MODELS["dynamic"]()
    members, name = np.load(saved(model)), "0._packed_params._packed_params"
    assert np.array_equal(members[f"{name}.0.int_repr"], model[0].weight().int_repr())
    assert np.array_equal(members[f"{name}.1"], model[0].bias().detach())


@pytest.mark.parametrize("kind", ["packed", "transposed", "weight norm", "recurrent"])
def test_an_optimizer_keeps_hold(restore, kind):
    model = MODELS[kind]()
    loaded, optimizer = restore((model, torch.optim.SGD(model.parameters(), lr=0.1)))
    assert list(map(id, loaded.parameters())) == list(map(id, optimizer.param_groups[0]["params"]))
    loaded(X).sum().backward()
    optimizer.step()
    assert not torch.equal(loaded(X), model(X))


def test_a_packed_layer_that_refers_to_its_parent(restore):
    model = MODELS["packed"]()
    model[0].parents = [model]
    layer = restore(model[0])
    assert torch.equal(layer.parents[0](X), model(X))


def test_what_a_state_dict_does_not_restore_is_not_dropped(saved):
    model = nn.Sequential(Packed(2, 2))
    with socket.socket() as model[0].link, pytest.raises(achar.SaveError) as caught:
        saved(model)
    assert caught.value.path.endswith(".link")


class Holder:
    """Stands for an object of a C++ library, which is filled in place."""

    def __init__(self):
        self.weight = torch.randn(2)

    def __reduce__(self):
        raise TypeError("cannot pickle a Holder")


class FilledInPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.holder = Holder()

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        destination[prefix + "weight"] = self.holder.weight

    def _load_from_state_dict(self, state, prefix, *rest):
        self.holder.weight = state[prefix + "weight"]


def test_a_module_that_cannot_repack_fails_at_the_save(saved):
    with pytest.raises(achar.SaveError, match="holder cannot be saved"):
        saved(FilledInPlace())


def test_a_parametrization_stays_live(restore):
    model = restore(MODELS["weight norm"]())
    nn.init.constant_(model.parametrizations.weight.original0, 3)
    torch.testing.assert_close(model.weight.norm(dim=1), torch.full((3,), 3.0))
    assert type(nn.utils.parametrize.remove_parametrizations(model, "weight")) is nn.Linear


def test_a_model_quantized_through_fx(restore):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    float_model = nn.Sequential(nn.Conv1d(4, 4, 1), nn.ReLU(), nn.Linear(4, 2)).eval()
    mapping = get_default_qconfig_mapping(torch.backends.quantized.engine)
    prepared = quantize_fx.prepare_fx(float_model, mapping, (X,))
    prepared(X)
    model = quantize_fx.convert_fx(restore(prepared))
    assert torch.equal(restore(model)(X), model(X))


def test_a_scripted_quantized_model(restore):
    model = torch.jit.script(MODELS["static"]())
    assert torch.equal(restore(model)(X), model(X))
