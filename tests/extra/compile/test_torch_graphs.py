"""Exported programs, TorchScript and fx modules, and custom operators."""

import io
import os
import pickle
import re
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import achar
from achar._libraries.torch.internals.stack_traces import without_folders_and_comments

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


TABLE = torch.cat([torch.ones(4, 4), torch.full((4, 1), 1234.5678)], 1)
COLUMNS = TABLE[:, :4]


class Commented(nn.Module):
    def forward(self, x):
        return x @ COLUMNS  # a private remark


def with_stack_traces(module):
    tracer = torch.fx.Tracer()
    tracer.record_stack_traces = True
    return torch.fx.GraphModule(module, tracer.trace(module))


def captured_by_dynamo(module):
    graphs = []
    torch.compile(module, backend=lambda graph, _: graphs.append(graph) or graph)(X)
    return graphs[0]


def contents_of(data):
    """Return every member of a ZIP, and of the ZIPs inside its members."""
    found = b""
    for end in re.finditer(b"PK\x05\x06", data):
        with zipfile.ZipFile(io.BytesIO(data[: end.start() + 22])) as archive:
            found += b"".join(map(archive.read, archive.namelist()))
    return found


@pytest.mark.parametrize(
    "make",
    [
        with_stack_traces,
        captured_by_dynamo,
        lambda module: torch.export.export(module, (X,)),
        lambda module: torch.jit.trace(module, torch.full((1, 4), 1234.5678)),
        lambda _: torch.nested.narrow(TABLE[..., None], 1, 0, 4, layout=torch.jagged),
    ],
)
def test_a_file_has_no_comments_folders_or_unsaved_values(make):
    saved = make(Commented())
    achar.save(saved, file := io.BytesIO())
    contents = contents_of(file.getvalue())
    for secret in (
        b"private remark",
        os.fsencode(os.path.dirname(__file__)),
        TABLE[0, 4].numpy().tobytes(),
    ):
        assert secret not in contents
    loaded = achar.load(io.BytesIO(file.getvalue()), trust=True)
    if isinstance(saved, torch.jit.ScriptModule):
        assert torch.equal(loaded(X), saved(X))
    elif isinstance(saved, torch.Tensor):
        torch.testing.assert_close(loaded.unbind(), saved.unbind())


def test_stack_traces_in_compiled_code_are_blanked():
    code = "return x @ COLUMNS  # a private remark"
    traces = [
        f'  File "{__file__}", line 7, in forward\n    {code}',
        f"# File: {__file__}:7 in forward, code: {code}",
    ]
    blanked = pickle.loads(without_folders_and_comments(pickle.dumps(traces)))
    for trace in blanked:
        assert "/" not in trace and trace.rstrip().endswith("return x @ COLUMNS  #")
