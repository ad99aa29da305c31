"""Exported programs, TorchScript and fx modules, and custom operators."""

import numpy as np
import pytest
import torch
from torch import nn

import achar

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)
        self.last.weight = self.first.weight
        self.register_buffer("shift", torch.randn(4), persistent=False)
        self.gain = torch.randn(4)

    def forward(self, x):
        return self.last(self.norm(self.first(x + self.shift))) * self.gain


X = torch.linspace(-1, 1, 12).reshape(3, 4)
FORMS = {
    "script": torch.jit.script,
    "trace": lambda net: torch.jit.trace(net, X, check_trace=False),
    "scripted child": lambda net: nn.Sequential(torch.jit.script(net)),
    "fx": torch.fx.symbolic_trace,
    "exported": lambda net: torch.export.export(net, (X,)),
    "decomposed": lambda net: torch.export.export(net.eval(), (X,)).run_decompositions(),
    "exported module": lambda net: torch.export.export(net, (X,)).module(),
    "unflattened": lambda net: torch.export.unflatten(torch.export.export(net, (X,))),
}


def step(model, optimizer):
    runnable = model.module() if isinstance(model, torch.export.ExportedProgram) else model
    loss = runnable(X).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


@pytest.mark.parametrize("form", FORMS)
def test_training_resumes(restore, form):
    model = FORMS[form](Net())
    optimizer = torch.optim.Adam(set(model.parameters()), lr=0.1)
    step(model, optimizer)
    loaded_optimizer, loaded = restore(restore((optimizer, model)))
    assert set(loaded.parameters()) == set(loaded_optimizer.param_groups[0]["params"])
    losses = [step(loaded, loaded_optimizer) for _ in range(3)]
    assert losses == pytest.approx([step(model, optimizer) for _ in range(3)], rel=1e-5)
    assert len(set(losses)) == 3


@pytest.mark.parametrize("form", FORMS)
def test_tensors_are_named_members_stored_once(saved, form):
    net = Net()
    model = FORMS[form](net)
    file = saved({"model": model})
    assert file.getvalue().count(net.first.weight.detach().numpy().tobytes()) == 1
    state = model.state_dict() if callable(model.state_dict) else model.state_dict
    with achar.open(file) as archive:
        for name, tensor in state.items():
            assert np.array_equal(archive[f"model.{name}"], tensor.detach())


@pytest.mark.parametrize("form", FORMS)
def test_graphs_are_code(saved, form):
    model = FORMS[form](Net())
    with pytest.raises(achar.SaveError, match="by_value"):
        saved(model, by_value=False)
    with pytest.raises(achar.UntrustedError):
        achar.load(saved(model))


@pytest.mark.parametrize("order", [1, -1])
def test_a_scripted_child_held_twice(restore, order):
    model = torch.jit.script(Net())
    loaded, child = restore((model, model.norm)[::order])[::order]
    child.eval()
    assert child.weight is loaded.norm.weight and not loaded.norm.training


def test_a_frozen_module(restore):
    model = torch.jit.freeze(torch.jit.script(Net().eval()))
    assert torch.equal(restore(model)(X), model(X))


def test_a_scripted_recurrent_layer_trains_its_own_weights(restore):
    model = restore(torch.jit.script(nn.LSTM(4, 2)))
    model.forward__0(X[None])[0].sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_a_subclass_of_script_module(restore):
    class Old(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 1)

        @torch.jit.script_method
        def forward(self, x):
            return self.layer(x)

    model = Old()
    assert torch.equal(restore(model)(X), model(X))


def test_scripted_and_traced_functions(restore):
    @torch.jit.script
    def scale(x, gain: float = 2.0):
        return x * gain if x.sum() > 0 else x

    offset = torch.ones(4)
    scale, shift = restore((scale, torch.jit.trace(lambda x: x + offset, X)))
    assert scale(torch.ones(1)) == 2 and scale(-torch.ones(1), 3.0) == -1
    assert torch.equal(shift(X), X + 1)


def test_an_exported_branch_with_keywords_and_dynamic_shapes(restore):
    class Branch(nn.Module):
        def forward(self, x, *, scale):
            return {"y": torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * scale}

    shapes = {"x": {0: torch.export.Dim("n", max=9)}, "scale": None}
    program = torch.export.export(Branch(), (X,), {"scale": torch.ones(4)}, dynamic_shapes=shapes)
    for module in (restore(program).module(), restore(program.module())):
        x = -torch.ones(5, 4)
        assert torch.equal(module(x, scale=torch.ones(4))["y"], x.cos())
        with pytest.raises((AssertionError, RuntimeError)):
            module(torch.ones(10, 4), scale=torch.ones(4))


def test_an_edited_graph_with_a_local_function(restore):
    traced = torch.fx.symbolic_trace(lambda x: torch.relu(x)[..., 1:])
    (node,) = traced.graph.find_nodes(op="call_function", target=torch.relu)

    def triple(x):
        return x * 3

    node.target, node.meta["note"] = triple, "mine"
    traced.recompile()
    loaded, node = restore((traced, node))
    assert torch.equal(loaded(X), X[..., 1:] * 3)
    assert node.graph is loaded.graph and node.meta["note"] == "mine"


def test_a_graph_of_operators(restore):
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(lambda x: x.to(torch.float64).contiguous().softmax(-1) + torch.ones(4))(X)
    assert torch.equal(restore(traced)(X), traced(X))


def test_a_custom_operator_from_a_script(travel):
    travel(
        """
        import torch

        @torch.library.custom_op("mine::triple", mutates_args=())
        def triple(x: torch.Tensor) -> torch.Tensor:
            return x * 3

        triple.register_fake(torch.empty_like)
        triple.register_autograd(lambda context, grad: grad * 3)
        obj = (triple, lambda x: torch.ops.aten.neg(x), torch.ops.aten.add.Tensor)
        """,
        """
        import torch
        triple, negate, add = obj
        x = torch.ones(2, requires_grad=True)
        negate(triple(x)).sum().backward()
        assert x.grad.tolist() == [-3, -3] and add is torch.ops.aten.add.Tensor
        assert triple(x.to("meta")).shape == (2,)
        """,
    )
