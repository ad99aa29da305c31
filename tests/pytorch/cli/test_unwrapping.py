"""`export`, `convert --unwrap`, `value` and `load_into` agree on which steps are a wrapper's."""

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import (
    checkpoint_wrapper,
    offload_wrapper,
)

import achar

pytestmark = pytest.mark.filterwarnings("ignore")


class Parallel(nn.DataParallel):
    pass


def compiled(module):
    return torch.compile(module, backend="eager")


WRAPPERS = {
    "plain": lambda module: module,
    "compiled": compiled,
    "parallel": nn.DataParallel,
    "checkpointed": checkpoint_wrapper,
    "nested": lambda module: offload_wrapper(compiled(nn.DataParallel(checkpoint_wrapper(module)))),
}


def with_real_child(**siblings):
    return nn.ModuleDict({"module": nn.Linear(2, 2, bias=False), **siblings})


@pytest.fixture
def unwrapped(command, tmp_path):
    def names(write, obj, output="out.safetensors"):
        source = tmp_path / ("in.pt" if write is torch.save else "in.npz")
        write(obj, source)
        done = command("convert", source, output, "--unwrap", "--force")
        assert done.returncode == 0, done.stderr
        return list(achar.open(tmp_path / output))

    return names


def exported(obj, tmp_path):
    achar.export(obj, tmp_path / "exported.npz")
    return list(achar.open(tmp_path / "exported.npz"))


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_models_only_child_keeps_the_name_module(unwrapped, tmp_path, wrapper):
    inner = with_real_child()
    model = WRAPPERS[wrapper](inner)
    assert exported(model, tmp_path) == ["module.weight"]
    for write in (achar.save, torch.save):
        assert unwrapped(write, model) == ["module.weight"]
        assert unwrapped(write, {"net": model}) == ["net.module.weight"]
    assert unwrapped(torch.save, model, "out.pt") == ["module.weight"]
    assert type(torch.load(tmp_path / "out.pt", weights_only=False)) is nn.ModuleDict
    value = achar.open(tmp_path / "in.pt").value("module.weight")
    assert value.tolist() == inner.module.weight.tolist()


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_metadata_shows_a_real_child_in_a_state_dict(unwrapped, tmp_path, wrapper):
    state = WRAPPERS[wrapper](with_real_child(act=nn.ReLU())).state_dict()
    assert exported(state, tmp_path) == ["module.weight"]
    for write in (achar.save, torch.save):
        assert unwrapped(write, state) == ["module.weight"]
        assert unwrapped(write, {"net": state}) == ["net.module.weight"]


def test_a_subclass_of_a_wrapper_is_one(unwrapped, tmp_path):
    model = Parallel(nn.Linear(2, 2, bias=False))
    assert unwrapped(torch.save, model) == exported(model, tmp_path) == ["weight"]


@pytest.mark.parametrize("step", ["_checkpoint_wrapped_module", "_fsdp_wrapped_module"])
def test_the_steps_that_named_parameters_leaks(unwrapped, tmp_path, step):
    state = {f"{step}.0.{step}.weight": torch.ones(2, 2)}
    assert unwrapped(torch.save, state) == exported(state, tmp_path) == ["0.weight"]
    model = nn.Sequential(nn.Linear(2, 2, bias=False))
    achar.load_into(model, tmp_path / "in.pt")
    assert model[0].weight.sum() == 4


def test_fsdp_is_a_wrapper_that_cannot_be_filled(run_script):
    run_script("""
        import achar, pytest, torch, torch.distributed as dist
        from torch.distributed.fsdp import FullyShardedDataParallel
        from torch.testing._internal.distributed.fake_pg import FakeStore
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
        checkpoints = achar.Checkpoints("saved")
        checkpoints.save({"model": torch.nn.Linear(2, 2, bias=False)}, 1)
        inner = torch.compile(torch.nn.Linear(2, 2, bias=False), backend="eager")
        model = FullyShardedDataParallel(inner, device_id=torch.device("cpu"), use_orig_params=True)
        achar.export(model, "a.npz")
        assert list(achar.open("a.npz")) == ["weight"]
        with pytest.raises(achar.LoadError, match="sharded across ranks"):
            achar.load_into(model, "a.npz")
        with pytest.raises(achar.LoadError, match="built anew"):
            checkpoints.restore({"model": model})
    """)


@pytest.mark.parametrize("key", ["a/b%41", "\0", "\ud800"])
def test_an_escaped_name_is_restored_exactly(tmp_path, key):
    saved, live = (nn.ModuleDict({key: nn.Linear(2, 2, bias=False)}) for _ in range(2))
    achar.save(saved.state_dict(), tmp_path / "a.npz")
    achar.load_into(live, tmp_path / "a.npz")
    assert torch.equal(live[key].weight, saved[key].weight)
