"""Sharded models under a Run."""

import pytest
from jobs import Job
from scripts import torch_starter

import achar

start = pytest.fixture(scope="module")(torch_starter)

MODEL = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

def network():
    # The rows do not divide evenly among the ranks, and one rank has none of the last layer's.
    block = nn.Sequential(nn.Linear(8, 10), nn.Dropout(0.2), nn.BatchNorm1d(10))
    return nn.Sequential(nn.Linear(7, 8), block, nn.Linear(10, 2))

def sharded(is_lazy=False, **options):
    options.setdefault("mesh", init_device_mesh("cpu", (dist.get_world_size(),)))
    with torch.device("meta" if is_lazy else "cpu"):
        model = network()
    fully_shard(model[1], **options)
    fully_shard(model, **options)
    if is_lazy:
        model.to_empty(device="cpu")
        for tensor in model.state_dict().values():
            getattr(tensor, "_local_tensor", tensor).copy_(torch.rand(()))
    return model
"""
TRAINING = """
class Trainer:
    def __init__(self, every=1, holds=None, **options):
        self.model, self.every, self.holds = sharded(**options), every, holds
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.05)
        self.weight = self.model[0].weight
        self.norms, self.average = [], self.weight.detach().clone()

    def step(self, step):
        is_last = (step + 1) % self.every == 0
        # The setting has to outlast the checkpoint between two such steps.
        if self.holds and (is_last or step % self.every == 0):
            getattr(self.model, self.holds)(is_last)
        self.model(torch.randn(6, 7)).float().square().mean().backward()
        if is_last:
            self.norms.append(nn.utils.clip_grad_norm_(self.model.parameters(), 0.5))
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.average.lerp_(self.weight.detach(), 0.1)

    def validate(self):
        with torch.no_grad():
            self.model(torch.randn(6, 7))

    def note(self):
        self.norms.append(torch.tensor(self.model[0].weight is self.weight))

SELECT
torch.manual_seed(rank)
run = achar.Run("runs", every_steps=1, save_options={"durable": False})
for epoch in run.loop(range(2)):
    for trainer in trainers.values():
        trainer.validate()
    for step in run.loop(range(3 * epoch, 3 * epoch + 3)):
        tick()
        for trainer in trainers.values():
            trainer.note()
            trainer.step(step)
            if step == 3:
                trainer.validate()
for name, trainer in trainers.items():
    print(name, digest(*trainer.model.state_dict().values(), *trainer.norms, trainer.average))
"""


def test_every_sort_of_sharding_resumes_exactly(tmp_path, start):
    select = """
half = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
trainers = {
    "plain": Trainer(),
    "lazy": Trainer(is_lazy=True, reshard_after_forward=True),
    "accumulating": Trainer(every=2, reshard_after_forward=False),
    "unreduced": Trainer(every=3, holds="set_requires_gradient_sync"),
    "half": Trainer(every=3, holds="set_requires_gradient_sync", mp_policy=half),
}
trainers["half"].model[1][2].track_running_stats = False
"""
    Job(tmp_path, MODEL + TRAINING.replace("SELECT", select), start).resumes([1, 3])


def test_hybrid_sharding_resumes_exactly(tmp_path, start):
    select = """
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicas", "shards"))
trainers = {
    "hybrid": Trainer(every=3, holds="set_requires_all_reduce", mesh=mesh),
    "halved": Trainer(reshard_after_forward=2),
}
"""
    Job(tmp_path, MODEL + TRAINING.replace("SELECT", select), start, size=4).resumes([4])
    with achar.open(tmp_path / "course-0/runs/step-000000006.index.json") as whole:
        assert whole["trainers.hybrid.model.0.weight"].shape == (8, 7)


def test_what_cannot_be_exact_is_refused_before_the_first_step(tmp_path, start):
    source = """
from torch.distributed._composable import replicate
from torch.distributed._shard import sharded_tensor, sharding_spec
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.optim import _apply_optimizer_in_backward
from torch.nn.parallel import DistributedDataParallel

old = FullyShardedDataParallel(network(), device_id=torch.device("cpu"))
replicated = replicate(network())
places = [f"rank:{each}/cpu" for each in range(3)]
table = sharded_tensor.zeros(sharding_spec.ChunkShardingSpec(0, places), 6, 2)
eager = DistributedDataParallel(network())
_apply_optimizer_in_backward(torch.optim.SGD, eager.parameters(), {"lr": 0.1})
stale = sharded(reshard_after_forward=False)
weight = stale[0].weight
with torch.no_grad():
    stale(torch.randn(6, 7))
    weight.add_(1)
for step in achar.Run("runs").loop(range(4)):
    tick()
"""
    job = Job(tmp_path, MODEL + source, start)
    for error in job.errors():
        assert "old: FullyShardedDataParallel cannot be resumed exactly" in error
        assert "replicated: a module under replicate()" in error
        assert "table: a ShardedTensor" in error
        assert "eager: DistributedDataParallel cannot be resumed exactly with an optimizer" in error
        assert "stale: its parameters have changed" in error
    assert job.ticks == 0
