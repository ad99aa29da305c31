import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import _EmptyStateDictLoadPlanner

import achar
from achar.integrations.dcp import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

RANK = """
import os, signal, sys
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from achar.integrations.dcp import Reader, Writer

job, rank, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo", f"file://{os.getcwd()}/{job}.store", rank=rank, world_size=size)
mesh = init_device_mesh("cpu", (size,))

def state(step):
    values = torch.arange(35.0).reshape(7, 5) * step
    spread = lambda tensor, how: distribute_tensor(tensor.clone(), mesh, [how])
    model = {
        "rows": spread(values, Shard(0)),
        "columns": spread(values.bfloat16(), Shard(1)),
        "one/row": spread(values[1:2], Shard(0)),
        "copied": spread(values, Replicate()),
    }
    return {"model": model, "step": step, "betas": (0.9, step), "count": torch.tensor(step)}

class Dying(Writer):
    def write_data(self, plan, planner):
        written = super().write_data(plan, planner)
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return written

if job == "save":
    dcp.save(state(1), storage_writer=Writer("checkpoint"))
    dcp.save(state(2), storage_writer=Writer("checkpoint"))
    assert len(os.listdir("checkpoint")) == 3
    dist.barrier()
    dcp.save(state(3), storage_writer=Dying("checkpoint"))
else:
    loaded, expected = state(0), state(2)
    dcp.load(loaded, storage_reader=Reader("checkpoint"))
    for name, tensor in loaded.pop("model").items():
        assert torch.equal(tensor.to_local(), expected["model"][name].to_local()), name
    assert loaded == {"step": 2, "betas": (0.9, 2), "count": 2}
    dist.barrier()
    dist.destroy_process_group()
"""


def run_ranks(folder, job, size):
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, job, str(rank), str(size)],
            cwd=folder,
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in range(size)
    ]
    try:
        return [rank.wait(300) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def everything_in(folder, **options):
    state = {}
    dcp.state_dict_loader._load_state_dict(
        state, Reader(folder, **options), planner=_EmptyStateDictLoadPlanner(), no_dist=True
    )
    return state


def test_two_ranks_save_and_one_dies_then_three_and_one_load(tmp_path, command):
    survivor, killed = run_ranks(tmp_path, "save", 2)
    assert survivor != 0 and killed == -9
    folder = tmp_path / "checkpoint"
    assert len(list(folder.glob("*.npz"))) == 4
    assert run_ranks(tmp_path, "load", 3) == [0, 0, 0]

    values = torch.arange(35.0).reshape(7, 5) * 2
    state = everything_in(folder)
    assert torch.equal(state["model"]["rows"], values) and state["betas"] == (0.9, 2)
    assert torch.equal(state["model"]["columns"], values.bfloat16())

    assert "model.one/row" in command("ls", folder).stdout
    assert command("verify", folder).returncode == 0
    assert command("convert", folder, "merged.npz").returncode == 0
    assert np.array_equal(np.load(tmp_path / "merged.npz")["model.rows"], values.numpy())
    with achar.open(tmp_path / "merged.npz", framework="torch") as merged:
        assert torch.equal(merged["model.columns"], values.bfloat16())

    (folder / "notes.txt").touch()
    dcp.save(state, storage_writer=Writer(folder))
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".npz", ".txt"]


def test_a_model_and_its_optimizer_in_the_background(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "groups": optimizer.state_dict()["param_groups"]}
    state |= {"a b": torch.ones(1), "a_b": torch.zeros(0, 2), "best": float("inf")}
    dcp.async_save(state, storage_writer=Writer(tmp_path, compress=True)).result()
    loaded = everything_in(tmp_path)
    assert loaded.pop("groups") == state.pop("groups")
    torch.testing.assert_close(loaded, state, rtol=0, atol=0)


class Marker:
    """Unpickling makes a folder."""

    def __init__(self, path):
        self.path = path

    def __setstate__(self, state):
        vars(self).update(state)
        os.makedirs(self.path, exist_ok=True)


def test_no_code_runs_without_trust(tmp_path):
    folder, mark = tmp_path / "checkpoint", tmp_path / "mark"
    dcp.save({"marker": Marker(str(mark)), "betas": (1, 2)}, storage_writer=Writer(folder))
    mark.rmdir()
    with pytest.raises(dcp.CheckpointException, match="UntrustedError"):
        everything_in(folder)
    others = {"betas": None}
    dcp.load(others, storage_reader=Reader(folder))
    assert others == {"betas": (1, 2)} and not mark.exists()
    assert everything_in(folder, trust=True)["marker"].path == str(mark)


@pytest.mark.parametrize(
    "change",
    [
        {"paths": {"betas": ["betas", 10**12]}},
        {"values": {"betas": {"file": "/etc"}}},
        {"values": 1},
    ],
)
def test_a_wrong_index_is_refused(tmp_path, change):
    dcp.save({"betas": (1, 2)}, storage_writer=Writer(tmp_path))
    index = tmp_path / "achar.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | change))
    with pytest.raises(dcp.CheckpointException, match="malformed|no archive holds"):
        everything_in(tmp_path)
