"""A Run on three ranks, the fewest on which the order of a sum matters."""

import json
import signal

import pytest
import torch
import torch.distributed.checkpoint as dcp
from jobs import Job
from scripts import torch_starter

import achar

start = pytest.fixture(scope="module")(torch_starter)

TRAINING = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler

# The rows do not divide evenly among the ranks, and one rank has none of the last layer's.
model = nn.Sequential(nn.Linear(7, 17), nn.Dropout(0.2), nn.BatchNorm1d(17), nn.Linear(17, 2))
WRAP
optimizer = torch.optim.AdamW(model.parameters(), 0.05)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3)
data = torch.randn(48, 7)
loader = DataLoader(data, 4, sampler=DistributedSampler(data))
torch.manual_seed(rank)
run = achar.Run("runs", every_steps=1, keep=2)
for epoch in run.loop(range(2)):
    loader.sampler.set_epoch(epoch)
    for batch in run.loop(loader):
        tick()
        loss = model(batch).square().mean()
        optimizer.zero_grad(), loss.backward(), optimizer.step(), schedule.step()
print(digest(loss, *model.state_dict().values()))
"""
REPLICATED = TRAINING.replace("WRAP", "model = nn.parallel.DistributedDataParallel(model)")
SHARDED = TRAINING.replace(
    "WRAP", 'for each in model[0], model: fully_shard(each, mesh=init_device_mesh("cpu", (3,)))'
)


def test_a_replicated_model_resumes_exactly(tmp_path, start):
    Job(tmp_path, REPLICATED, start).resumes([1, 2, 3])


def test_a_sharded_model_resumes_exactly(tmp_path, start):
    Job(tmp_path, SHARDED, start).resumes([1, 5])


def test_the_index_of_a_step_gives_whole_tensors(tmp_path, start, command):
    ending = """
state = {f"model.{name}": value for name, value in model.state_dict().items()}
state["optimizer.state.0.exp_avg"] = optimizer.state[model[0].weight]["exp_avg"]
state = {name: getattr(value, "full_tensor", value.clone)() for name, value in state.items()}
if rank == 0:
    achar.save(state, "expected.npz")
"""
    Job(tmp_path, SHARDED + ending, start).finish()
    expected, runs = achar.load(tmp_path / "expected.npz"), tmp_path / "runs"
    steps = achar.Checkpoints(runs).steps()
    *_, index = indexes = sorted(runs.glob("*.json"))
    assert [each.name for each in indexes] == [f"step-{step:09}.index.json" for step in steps]
    with achar.open(runs / "step-000000008.rank-1-of-3.npz") as own:
        assert own["model.0.weight@6,0"].shape == (6, 7) and "model.0.weight" not in own
    described = json.loads(index.read_text())["tensors"]["model.0.weight"]
    assert described["dtype"] == "float32" and described["parts"][1]["shape"] == [6, 7]

    assert command("convert", index, "merged.safetensors").returncode == 0
    loaded = {name: torch.empty_like(value) for name, value in expected.items()}
    with pytest.warns(UserWarning, match="single process"):
        dcp.load(loaded, storage_reader=achar.integrations.dcp.Reader(index))
    for found in (loaded, achar.load(index), achar.load(tmp_path / "merged.safetensors")):
        assert all(torch.equal(torch.as_tensor(found[k]), v) for k, v in expected.items())


def test_sigterm_to_one_rank_saves_and_ends_all(tmp_path, start):
    job = Job(tmp_path, REPLICATED, start)
    expected = job.without_achar()
    job.edit("every_steps=1", "every_steps=4")
    job.edit(
        "tick()",
        "tick()\n        if (rank, run.step) == (1, 5): os.kill(os.getpid(), signal.SIGTERM)",
    )
    job.launch()
    assert job.stdout.count(f"ended with {-signal.SIGTERM}") == 3, job.stderr
    assert job.finish() == expected and job.ticks == 3 * 2
