"""Two real ranks, joined by gloo on the loopback interface."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import achar

JOB = """
import os, pickle, sys, pytest, torch, torch.distributed as dist, achar
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler

rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)

def net():
    return nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

def train(model, optimizer):
    for step in range(3):
        optimizer.zero_grad()
        model(torch.arange(6.0).reshape(3, 2) ** (rank + 1) + step).square().mean().backward()
        optimizer.step()
    return [p.tolist() for p in model.parameters()]

def compiled(model):
    return torch.compile(model, backend="eager")

def hooked(model):
    model.register_comm_hook(None, fp16_compress_hook)
    return model

for name, model in {
    "plain": DDP(net()),
    "hooked": hooked(DDP(net(), find_unused_parameters=True, gradient_as_bucket_view=True)),
    "static": DDP(net(), static_graph=True),
    "outer": compiled(DDP(net())),
    "inner": DDP(compiled(net())),
}.items():
    run = {"model": model, "optimizer": torch.optim.Adam(model.parameters(), lr=0.1)}
    train(**run)
    achar.save(run, f"{name}{rank}.npz")
    copies = [achar.load(f"{name}{rank}.npz", trust=True), pickle.loads(achar.pickle.dumps(run))]
    expected = train(**run)
    for copy in copies:
        assert type(copy["model"]) is type(model) and train(**copy) == expected, name
    achar.load_into(model, f"plain{rank}.npz")

loader = DataLoader(range(8), sampler=DistributedSampler(range(8)))
batches = iter(loader)
next(batches)
achar.save(loader, f"loader{rank}.npz")
achar.save(batches, f"batches{rank}.npz")
dist.barrier()
assert list(achar.load(f"loader{rank}.npz", trust=True)) == list(loader)
assert list(achar.load(f"batches{rank}.npz", trust=True)) == list(batches)
for name in ("loader", "batches"):
    foreign = achar.load(f"{name}{1 - rank}.npz", trust=True)
    for _ in range(2):
        with pytest.raises(achar.LoadError, match=f"saved on rank {1 - rank} of 2"):
            list(foreign)
        achar.save(foreign, f"again{rank}.npz")
        foreign = achar.load(f"again{rank}.npz", trust=True)

mesh = init_device_mesh("cpu", (2,))
sharded = fully_shard(net(), mesh=mesh)
shards = [distribute_tensor(torch.ones(4), mesh, [Shard(0)]), sharded, sharded.state_dict()]
for shard in (*shards, ZeroRedundancyOptimizer(net().parameters(), torch.optim.Adam)):
    for write in (achar.pickle.dumps, lambda obj: achar.save(obj, "shard.npz")):
        with pytest.raises(achar.SaveError, match="achar.integrations.dcp.Writer"):
            write(shard)
with pytest.raises(achar.LoadError, match="achar.integrations.dcp.Reader"):
    achar.load_into(sharded, f"plain{rank}.npz", prefix="model")
dist.barrier()
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The folder in which both ranks have run, and passed their own checks."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "job.py").write_text(JOB)
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([sys.executable, "job.py", n], cwd=folder, env=env) for n in "01"]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.mark.parametrize("name", ["plain", "hooked", "static", "outer", "inner"])
def test_names_hold_no_wrapper(job, name):
    with achar.open(job / f"{name}0.npz") as archive:
        assert {"model.1.running_mean", "optimizer.state.2.weight.exp_avg"} <= set(archive)
        assert not [key for key in archive if "module" in key or "_orig_mod" in key]


def test_a_rank_whose_group_has_not_started_is_refused(job, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(achar.LoadError, match="init_process_group"):
        achar.load(job / "plain0.npz", trust=True)


@pytest.mark.parametrize("name", ["plain", "outer", "inner"])
def test_without_a_group_the_inner_module_loads(job, name):
    with pytest.warns(UserWarning, match="no process group"):
        run = achar.load(job / f"{name}0.npz", trust=True)
    model = run["model"]
    assert not any(type(m) is nn.parallel.DistributedDataParallel for m in model.modules())
    assert model(torch.ones(3, 2)).shape == (3, 1)
    first = next(model.parameters())
    assert first in run["optimizer"].state
    assert np.array_equal(np.load(job / f"{name}0.npz")["model.0.weight"], first.detach())


def test_a_ranks_sampler_raises_outside_its_job(job):
    with warnings.catch_warnings(action="error", category=UserWarning):
        loader = achar.load(job / "loader1.npz", trust=True)
    with pytest.raises(achar.LoadError, match="saved on rank 1 of 2"):
        list(loader)
