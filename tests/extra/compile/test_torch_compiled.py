"""What `torch.compile` returns comes back compiled, with its arguments. No test runs inductor."""

import functools
import json

import numpy as np
import pytest
import torch
from torch import nn

import achar
from achar._libraries.torch.internals.compiled import arguments_of

compilations = []


def recording(graph, inputs, **arguments):
    compilations.append(arguments)
    return graph.forward


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    compilations.clear()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x, interrupt=False):
        x = self.layer(x)
        if interrupt:
            torch._dynamo.graph_break()
        return x.tanh()


def as_module(net, **arguments):
    return torch.compile(net, **arguments)


def as_child(net, **arguments):
    class Parent(nn.ModuleDict):
        def forward(self, *args, **kwargs):
            return self["child"](*args, **kwargs)

    return Parent({"child": torch.compile(net, **arguments)})


def in_place(net, **arguments):
    net.compile(**arguments)
    return net


def as_forward(net, **arguments):
    net.forward = torch.compile(net.forward, **arguments)
    return net


def as_method(net, **arguments):
    return torch.compile(net.forward, **arguments)


def as_function(net, **arguments):
    return torch.compile(lambda x, interrupt=False: net(x, interrupt), **arguments)


def as_partial(net, **arguments):
    return torch.compile(functools.partial(Net.forward, net), **arguments)


def in_class(net, **arguments):
    class Holder(nn.Module):
        @torch.compile(**arguments)
        def forward(self, x, interrupt=False):
            return net(x, interrupt)

    return Holder()


WAYS = [as_module, as_child, in_place, as_forward, as_method, as_function, as_partial, in_class]


@pytest.mark.parametrize("way", WAYS)
def test_arguments_take_effect_after_two_round_trips(restore, way):
    net, x = Net(), torch.randn(3, 4)
    expected = net(x)
    compiled = way(net, backend=recording, options={"level": 3}, dynamic=True, fullgraph=True)
    compiled(x)
    loaded = restore(restore(compiled))
    torch.compiler.reset()
    compilations.clear()
    assert torch.equal(loaded(x), expected)
    loaded(torch.ones(5, 4))
    assert compilations == [{"options": {"level": 3}}]
    with pytest.raises(torch._dynamo.exc.Unsupported):
        loaded(x, interrupt=True)


@pytest.mark.parametrize(
    "arguments",
    [
        {"backend": "inductor"},
        {"backend": "inductor", "mode": "max-autotune"},
        {"backend": "inductor", "mode": "reduce-overhead", "dynamic": False},
        {"backend": "inductor", "options": {"fallback_random": True, "cpp.simdlen": 256}},
        {"backend": "aot_eager", "fullgraph": True, "dynamic": True},
        {
            "backend": "eager",
            "options": {"guard_filter_fn": torch.compiler.skip_guard_on_globals_unsafe},
        },
    ],
)
def test_arguments_are_recovered(restore, arguments):
    for target in (Net(), lambda x: x):
        compiled = torch.compile(target, **{key: _copy(value) for key, value in arguments.items()})
        assert arguments_of(restore(compiled)) == arguments


def _copy(value):
    return dict(value) if isinstance(value, dict) else value


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch.compile did not take these")
def test_newer_arguments_are_recovered(restore):
    arguments = {
        "backend": "inductor",
        "name": "n",
        "recompile_limit": 3,
        "isolate_recompiles": True,
    }
    assert arguments_of(restore(torch.compile(Net(), **arguments))) == arguments


@pytest.mark.skipif(torch.__version__ < "2.14", reason="torch.compile did not take this")
def test_dynamic_shapes_take_effect(restore):
    from torch.fx.experimental.dynamic_spec import ShapeVar, TensorSpec, dynamic_spec

    shapes = {"x": TensorSpec([ShapeVar("batch"), 4])}
    given = torch.compile(lambda x: x + 1, backend=recording, dynamic_shapes=shapes)
    declared = torch.compile(dynamic_spec(shapes)(lambda x: x + 2), backend=recording)
    for loaded in restore((given, declared)):
        loaded(torch.ones(3, 4))
        loaded(torch.ones(5, 4))
    assert len(compilations) == 2


def test_the_manifest_lists_arguments(saved):
    def loss(x):
        return x.sum()

    run = {
        "model": nn.Sequential(torch.compile(Net(), mode="max-autotune", dynamic=True)),
        "other": in_place(Net(), backend=recording, fullgraph=True),
        "loss": torch.compile(loss, backend="eager"),
    }
    manifest = json.loads(np.load(saved(run))["__achar__/manifest"].tobytes())
    assert {entry["name"]: entry["arguments"] for entry in manifest["compiled"]} == {
        "model.0": {"backend": "inductor", "mode": "max-autotune", "dynamic": True},
        "other": {"backend": "recording", "fullgraph": True},
        loss.__qualname__: {"backend": "eager"},
    }


@pytest.mark.filterwarnings("ignore:.*hook")
def test_hooks_on_both_sides_of_a_wrapper(restore):
    net, x = Net(), torch.randn(2, 4)
    net.register_forward_pre_hook(lambda module, inputs: (inputs[0] + 1,))
    compiled = torch.compile(net, backend=recording)
    compiled.register_forward_hook(lambda module, inputs, output: output * 2)
    compiled.note = "kept"
    expected = compiled(x)
    loaded = restore(compiled.eval())
    assert torch.equal(loaded(x), expected)
    assert loaded.note == "kept" and not loaded.training


@pytest.mark.parametrize("start", ["wrapper", "inner"])
def test_a_module_that_holds_its_own_wrapper(restore, start):
    net, x = Net(), torch.randn(2, 4)
    vars(net)["fast"] = compiled = torch.compile(net, backend=recording)
    loaded = restore(compiled) if start == "wrapper" else restore(net).fast
    assert loaded._orig_mod.fast is loaded
    assert torch.equal(loaded(x), net(x)) and len(compilations) == 1


@pytest.mark.parametrize("make", [lambda: nn.Linear(4, 2), lambda: nn.LazyLinear(2)])
def test_a_builtin_layer(restore, make):
    loaded = restore(torch.compile(make(), backend=recording))
    assert loaded(torch.ones(3, 4)).shape == (3, 2) and compilations


def test_a_module_compiled_twice(restore):
    twice = torch.compile(torch.compile(Net(), backend=recording), backend=recording, mode="outer")
    x = torch.randn(2, 4)
    assert torch.equal(restore(twice)(x), twice(x))


def test_a_builtin_function(restore):
    loaded = restore(torch.compile(torch.sin, backend=recording))
    assert loaded(torch.zeros(2)).tolist() == [0, 0] and len(compilations) == 1


def test_a_recursive_function(restore):
    @torch.compile(backend=recording)
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    assert restore(power)(torch.tensor(2.0), 3) == 8 and compilations


def test_what_is_disabled_stays_disabled(restore):
    @torch.compiler.disable
    def untraced(x):
        return x + torch.compiler.is_compiling()

    loaded = restore(torch.compile(lambda x: untraced(x * 2), backend=recording))
    assert loaded(torch.ones(1)) == 2


def test_a_backend_that_a_script_registered(restore):
    name = f"private_{id(restore)}"
    torch._dynamo.register_backend(lambda graph, inputs: lambda *_: [torch.zeros(1)], name=name)
    data = restore(torch.compile(lambda x: x + 1, backend=name))
    assert callable(arguments_of(data)["backend"])
    assert data(torch.ones(1)) == 0


def test_a_compiled_optimizer_step(restore):
    model = nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters())

    def train(model, step):
        model(torch.ones(2)).sum().backward()
        step()
        model.zero_grad()
        return model.weight.tolist()

    run = (model, torch.compile(optimizer.step, backend="eager"))
    train(*run)
    loaded = restore(run)
    assert train(*loaded) == train(*run)


def test_a_changed_torch_is_reported(saved, monkeypatch):
    compiled = torch.compile(Net(), backend="eager")
    with monkeypatch.context() as patch:
        patch.setattr(torch, "compile", lambda model, novelty=None: model)
        with pytest.raises(achar.SaveError, match="has changed something.*novelty"):
            saved(compiled)
    del compiled.dynamo_ctx.callback
    with pytest.raises(achar.SaveError, match="has changed something.*callback"):
        saved(compiled)


def test_compiled_in_a_script(travel):
    travel(
        """
        import torch

        def counting(graph, inputs):
            graphs.append(graph)
            return graph.forward

        class Net(torch.nn.Linear):
            @torch.compile(backend=counting, dynamic=False)
            def double(self, x):
                return self(x) * GAIN

        graphs, GAIN = [], 2
        net = Net(2, 2)
        net.double(torch.ones(2))
        graphs.clear()
        obj = (net, graphs)
        """,
        """
        import torch
        net, graphs = obj
        assert torch.equal(net.double(torch.ones(2)), net(torch.ones(2)) * 2) and len(graphs) == 1
        """,
    )


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_a_guard_filter_beside_the_options_of_a_mode(restore, mode):
    options = torch._inductor.list_mode_options(mode) | {"guard_filter_fn": list}
    compiled = torch.compile(Net(), options=options)
    assert arguments_of(restore(compiled)) == arguments_of(compiled)


def test_what_is_allowed_in_the_graph_stays_so(run_script, write_module):
    write_module(
        "ops.py", "import torch\ndef shift(x): return torch._dynamo.graph_break() or x + 1"
    )
    run_script(
        """
        import achar, ops, torch
        torch.compiler.allow_in_graph(ops.shift)

        @torch.compiler.allow_in_graph
        def double(x): return torch._dynamo.graph_break() or 2 * x

        @torch._dynamo.nonstrict_trace
        def triple(x): return torch._dynamo.graph_break() or 3 * x

        @torch.compiler.allow_in_graph
        class Negate(torch.autograd.Function):
            @staticmethod
            def forward(context, x): return torch._dynamo.graph_break() or -x

        def step(x): return Negate.apply(triple(double(ops.shift(x))))
        achar.save(torch.compile(step, backend="eager", fullgraph=True), "step.npz")
        """
    )
    run_script(
        "import achar, torch\nassert achar.load('step.npz', trust=True)(torch.ones(1)) == -12"
    )
