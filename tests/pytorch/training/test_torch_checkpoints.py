import subprocess
import sys
from pathlib import Path

import pytest
import torch

import achar


def test_torchs_generator_is_restored_and_so_are_its_settings(tmp_path):
    store = achar.Checkpoints(tmp_path)
    store.save(None, 1)
    expected, threads = torch.rand(3), torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    torch.backends.cudnn.benchmark = True
    try:
        torch.set_default_dtype(torch.float64)
        store.resume()
        assert (torch.get_num_threads(), torch.backends.cudnn.benchmark) == (threads, False)
        assert torch.get_default_dtype() is torch.float32
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = False
    assert torch.equal(torch.rand(3), expected)


def test_lenient_determinism_and_flushed_denormals_come_back(tmp_path):
    def set_up(is_on):
        torch.use_deterministic_algorithms(is_on, warn_only=is_on)
        torch.set_flush_denormal(is_on)

    store, tiny = achar.Checkpoints(tmp_path), torch.tensor(1e-39)
    try:
        set_up(True)
        store.save(None, 1)
        set_up(False)
        store.resume()
        assert torch.get_deterministic_debug_mode() == 1 and (tiny * 2).view(torch.int32) == 0
    finally:
        set_up(False)


RANK = """
import sys
import torch, torch.distributed as dist
import achar

rank = int(sys.argv[1])

def join(job):
    meeting = f"file://{sys.argv[2]}/{job}"
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)

join("first")
torch.manual_seed(rank)
shared, own = achar.Checkpoints("shared"), achar.Checkpoints("own", per_rank=True)
own.save(rank, 1)
if rank == 0:
    shared.save("model", 1)
    own.save("before the restart", 2)
expected = torch.rand(1)
dist.barrier()
assert own.resume() == (rank, 1) and torch.rand(1) == expected
assert shared.resume() == ("model", 1)
assert bool(torch.rand(1) == expected) == (rank == 0)
dist.destroy_process_group()

join("second")
if rank == 1:
    own.save("after the restart", 2)
dist.barrier()
assert own.steps() == [1], "two jobs' files passed for one step"
dist.barrier()
if rank == 0:
    own.save("after the restart", 2)
dist.barrier()
assert own.resume() == ("after the restart", 2)
dist.destroy_process_group()
"""


@pytest.mark.filterwarnings("error")
def test_a_metric_may_be_a_loss_with_its_graph(tmp_path):
    store = achar.Checkpoints(tmp_path)
    for step, loss in enumerate([2.0, 1.0, 3.0]):
        store.save(None, step, metric=torch.ones((), requires_grad=True) * loss)
    assert store.best_step() == 1


def test_two_real_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-c", RANK]
    ranks = [subprocess.Popen([*command, rank, tmp_path], cwd=tmp_path) for rank in "01"]
    try:
        assert [process.wait(200) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()


def test_pending_gradients_are_kept_but_are_no_weights(tmp_path):
    def build():
        return torch.nn.Sequential(torch.nn.Embedding(4, 2, sparse=True), torch.nn.Linear(2, 1))

    model, store = build(), achar.Checkpoints(tmp_path)
    model(torch.arange(4)).sum().backward()
    model[1].bias.grad.fill_(torch.nan)
    model[1].weight.data = model[1].weight.data.double()
    store.save(model, 1)
    loaded, _ = store.resume(trust=True)
    assert torch.equal(loaded[0].weight.grad.to_dense(), model[0].weight.grad.to_dense())
    assert torch.equal(loaded[1].weight.grad, model[1].weight.grad)

    flat = tmp_path / "weights.safetensors"
    subprocess.run(
        [Path(sys.executable).with_name("achar"), "convert", store.path(1), flat], check=True
    )
    assert achar.load(flat).keys() == model.state_dict().keys()
    store.save(dict(model.named_parameters()), 2)
    assert not achar.load_into(build(), store.path(2)).unexpected_keys
    store.save(model, 3, grads=False)
    assert store.resume(trust=True)[0][1].weight.grad is None
