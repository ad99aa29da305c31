"""What earlier releases stored of torch's objects keeps loading."""

import ast
from pathlib import Path

import torch

import achar
from achar import _rebuild

FIRST = Path(__file__).parents[1] / "golden" / "1"


def test_tensors():
    loaded, base = achar.load(FIRST / "tensors.npz"), torch.arange(6.0)
    head, tail = loaded["views"]
    head[3] = 9
    assert tail.tolist() == [2, 9, 4, 5]
    assert torch.equal(loaded["bfloat16"], base.bfloat16())
    assert loaded["conjugate"].is_conj() and loaded["conjugate"].item() == 1 - 2j
    assert type(loaded["parameter"]) is torch.nn.Parameter and loaded["parameter"].equal(base)
    assert loaded["sparse"].to_dense().equal(torch.eye(2))
    assert loaded["quantized"].q_scale() == 0.5 and loaded["quantized"].dequantize().equal(base)
    assert loaded["generator"].get_state().equal(torch.Generator().manual_seed(5).get_state())


def test_a_training_run():
    run = achar.load(FIRST / "run.npz", trust=True)
    assert list(run["results"]) == ["fx", "quantized", "model"]
    for name, result in run["results"].items():
        torch.testing.assert_close(run[name](run["batch"]), result, atol=0.02, rtol=0)
    net = run["model"]._orig_mod
    assert run["optimizer"].state[net.head.weight]["step"] == 1
    head = torch.nn.Linear(2, 1)
    achar.load_into(head, FIRST / "run.npz", prefix="model.head")
    assert head.weight.equal(net.head.weight)


def rebuilding_functions():
    """Each function of the package, with its parameters. An optional one ends in `=`.

    Read from the source, since importing it all would need JAX.
    """
    found = {}
    for path in Path(_rebuild.__file__).parent.glob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.FunctionDef):
                parameters = node.args
                required = len(parameters.args) - len(parameters.defaults)
                found[node.name] = [
                    *(each.arg + "=" * (i >= required) for i, each in enumerate(parameters.args)),
                    *(each.arg for each in (parameters.vararg, parameters.kwarg) if each),
                ]
    return found


def test_rebuilding_functions_only_ever_gain_optional_parameters():
    current = rebuilding_functions()
    for name, *released in map(str.split, (FIRST / "rebuilding.txt").read_text().splitlines()):
        assert current[name][: len(released)] == released, name
        assert all(added.endswith("=") for added in current[name][len(released) :]), name
