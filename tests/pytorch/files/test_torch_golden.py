"""What earlier releases stored of torch's objects keeps loading."""

import inspect
import operator
import warnings
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, RandomSampler

import achar
from achar import _rebuild

FIRST = Path(__file__).parents[2] / "golden" / "1"


def test_what_only_a_device_has():
    loaded = achar.load(FIRST / "devices.npz", trust=[torch.nn.GRU], device="cpu")
    assert loaded["layer"].weight_hh_l0.equal(torch.ones(6, 2))
    assert loaded["layer"](torch.zeros(1, 1))[0].shape == (1, 2)
    kinds = [type(loaded[name]) for name in ("lazy", "stream", "event")]
    assert kinds == [torch.nn.UninitializedParameter, torch.Stream, torch.Event]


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
        # Quantized kernels round their inputs differently from one processor to another.
        tolerance = {"atol": 0.02, "rtol": 0} if name == "quantized" else {}
        torch.testing.assert_close(run[name](run["batch"]), result, **tolerance)
    net = run["model"]._orig_mod
    assert run["optimizer"].state[net.head.weight]["step"] == 1
    head = torch.nn.Linear(2, 1)
    achar.load_into(head, FIRST / "run.npz", prefix="model.head")
    assert head.weight.equal(net.head.weight)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_layouts():
    loaded = achar.load(FIRST / "layouts.npz", trust=True)
    for name, layout in ("jagged", torch.jagged), ("nested", torch.strided):
        assert loaded[name].layout is layout
        assert [row.tolist() for row in loaded[name].unbind()] == [[1], [2, 3]]
    meta, lazy = loaded["meta"], loaded["uninitialized"]
    assert meta.is_meta and (meta.dtype, meta.shape, meta.stride()) == (torch.half, (3, 2), (1, 3))
    assert loaded["mkldnn"].is_mkldnn and loaded["mkldnn"].to_dense().equal(torch.eye(2))
    assert type(lazy) is torch.nn.UninitializedParameter
    assert lazy.dtype is torch.float64 and lazy.requires_grad
    assert (loaded["wrapper"] + 1).tolist() == [2, 4]


def test_programs():
    programs, x = achar.load(FIRST / "programs.npz", trust=True), torch.tensor([1.0, 2.0])
    assert programs["compiled"](x).tolist() == [6, 7]
    assert programs["exported"].module()(x).tolist() == [3, 7]
    assert isinstance(programs["script module"], torch.jit.ScriptModule)
    assert programs["script module"](x).tolist() == [3, 7]
    assert isinstance(programs["script function"], torch.jit.ScriptFunction)
    assert programs["script function"](x).tolist() == [-1, -2]
    assert programs["mkldnn"](x[None]).tolist() == [[9]] and not programs["mkldnn"].training
    tripled = programs["operator"](x.requires_grad_())
    tripled.sum().backward()
    assert (tripled.tolist(), x.grad.tolist()) == ([3, 6], [3, 3])
    assert programs["operator"](x.to("meta")).shape == (2,)


def test_what_was_allowed_in_the_graph():
    assert achar.load(FIRST / "marked.npz", trust=True)(torch.ones(1)) == -6


def test_a_scheduled_optimizer():
    optimizer, scheduler = achar.load(FIRST / "scheduled.npz", trust=True)
    # The scheduler warns unless it can watch the optimizer's steps.
    with warnings.catch_warnings(action="error"):
        optimizer.step(), scheduler.step()
    assert scheduler.optimizer is optimizer and optimizer.param_groups[0]["lr"] == 0.25


def test_loaders_go_on_where_they_stopped():
    with pytest.warns(UserWarning, match="persistent workers"):
        loaders = achar.load(FIRST / "loaders.npz", trust=True)

    def rest(batches):
        return [batch.tolist() for batch in batches]

    shuffled = RandomSampler(range(8), generator=torch.Generator().manual_seed(0))
    assert rest(loaders["shuffled"]) == rest(DataLoader(range(8), 2, sampler=shuffled))[1:]
    assert rest(loaders["ranked"]) == [[5, 7]] and list(loaders["sampler"]) == [1, 3, 5, 7]
    assert rest(loaders["unbegun"]) == [[0, 1, 2], [3, 4, 5], [6, 7]]
    assert rest(loaders["persistent"]) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_the_rank_of_another_process():
    rank = achar.load(FIRST / "foreign-rank.npz", trust=True)["rank"]
    with pytest.raises(achar.LoadError, match="saved on rank 1 of 2"):
        operator.index(rank)


def test_a_parallel_model_without_a_group():
    with pytest.warns(UserWarning, match="no process group"):
        model = achar.load(FIRST / "parallel.npz", trust=True)
    assert type(model) is torch.nn.Linear and model(torch.ones(2)).item() == 6


def test_a_parallel_model_in_a_group(run_script):
    script = """
        import sys, torch, achar

        torch.distributed.init_process_group(
            "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
        )
        model = achar.load(sys.argv[1], trust=True)
        result = model(torch.ones(2))
        result.backward()
        print(type(model).__name__, result.item(), model.module.weight.grad.tolist())
        torch.distributed.destroy_process_group()
    """
    printed = run_script(script, FIRST / "parallel.npz")
    assert printed == "DistributedDataParallel 6.0 [[1.0, 1.0]]\n"


def test_the_public_function_that_needs_torch():
    assert achar.load(FIRST / "load-into.npz", trust=True) is achar.load_into


def test_a_transformer():
    loaded = achar.load(FIRST / "transformer.npz", trust=True)
    output = loaded["model"](torch.tensor([[1, 2, 3]]), output_hidden_states=True)
    torch.testing.assert_close(output.last_hidden_state, loaded["result"])
    assert len(output.hidden_states) == 2


def test_rebuilding_functions_only_ever_gain_optional_parameters():
    for name, *released in map(str.split, (FIRST / "rebuilding.txt").read_text().splitlines()):
        # Those of JAX are checked in tests/extra, where it is installed.
        if not name.startswith("jax_"):
            parameters = inspect.signature(getattr(_rebuild, name)).parameters.values()
            current = [each.name + "=" * (each.default is not each.empty) for each in parameters]
            assert current[: len(released)] == released, name
            assert all(added.endswith("=") for added in current[len(released) :]), name


def test_a_stopped_run_goes_on(resume_golden):
    resumed, unbroken = resume_golden("script_with_torch")
    assert "at step 8" in resumed.stderr and resumed.stdout == unbroken.stdout


def test_a_stopped_run_on_two_ranks_goes_on(resume_golden):
    resumed, unbroken = resume_golden("script_on_ranks")
    assert "at step 3" in resumed.stderr and resumed.stdout == unbroken.stdout
    whole = achar.load(FIRST / "script_on_ranks/saved/step-000000003.index.json")
    assert whole["sharded.weight"].tolist() == whole["replicated.weight"].tolist()
