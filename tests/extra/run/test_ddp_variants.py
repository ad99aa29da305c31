"""DistributedDataParallel under a Run. It takes three ranks for the order of a sum to matter."""

import pytest
from jobs import Job
from scripts import torch_starter

start = pytest.fixture(scope="module")(torch_starter)

# Processes are slow to start, so one script trains a model of each sort, and names the results.
TRAINING = """
from contextlib import nullcontext
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook as power
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint

class Net(nn.Module):
    def __init__(self, path):
        super().__init__()
        self.last, self.first, self.norm = nn.Linear(17, 5), nn.Linear(7, 17), nn.BatchNorm1d(17)
        self.middle, self.path = nn.Linear(17, 17), path
        if path == "sparse":
            self.table = nn.Embedding(9, 17, sparse=True)
        if path in ("unused", "sometimes"):
            self.spare = nn.Linear(17, 17)

    def forward(self, x, step):
        x = self.norm(self.first(x))
        if self.path == "sparse":
            x = x + self.table(torch.randint(9, (len(x),)))
        if self.path == "sometimes" and step % 3 == 0:
            x = self.spare(x)
        if self.path == "twice":
            x = checkpoint(self.middle, x, use_reentrant=True)
            return self.last(checkpoint(self.middle, x, use_reentrant=True))
        if self.path == "swapped" and step:
            return self.last(self.norm(self.middle(x)))
        return self.last(self.middle(nn.functional.dropout(x)))

class Trainer:
    def __init__(self, path=None, every=1, keeps=False, first=0, make=torch.optim.Adam, **options):
        self.model = DDP(Net(path), **options)
        self.optimizer = make(self.model.parameters(), lr=0.05)
        self.call, self.every, self.keeps, self.first = self.model, every, keeps, first

    def step(self, step):
        if step < self.first:
            return
        is_last = (step + 1) % self.every == 0
        with nullcontext() if is_last else self.model.no_sync():
            self.call(torch.randn(6, 7), step).square().mean().backward()
        if is_last:
            self.optimizer.step()
            self.optimizer.zero_grad(set_to_none=not self.keeps)

    def validate(self):
        with torch.no_grad():
            self.model(torch.randn(6, 7), 1)

class Tally:
    calls = 0

def tallied(tally, bucket):
    tally.calls = (tally.calls + 1) % 2
    bucket.buffer().mul_(1 + tally.calls)
    return default_hooks.allreduce_hook(None, bucket)

def zero(parameters, lr):
    options = {"lr": lr, "parameters_as_bucket_view": True}
    return ZeroRedundancyOptimizer(parameters, torch.optim.Adam, **options)

small = {"bucket_cap_mb": 0.0005}
views = {"gradient_as_bucket_view": True}
finding = {"find_unused_parameters": True}
trainers = {
    "plain": Trainer(),
    "buckets": Trainer(**small),
    "late": Trainer(first=2),
    "swapped": Trainer("swapped", **small),
    "sparse": Trainer("sparse", make=torch.optim.SGD),
    "accumulating": Trainer(every=3),
    "views": Trainer(**views, **small),
    "kept views": Trainer(keeps=True, **views, **small),
    "accumulating views": Trainer(every=2, keeps=True, **views),
    "unused": Trainer("sometimes", **finding, **small),
    "accumulating unused": Trainer("sometimes", every=3, **finding),
    "frozen": Trainer(**finding),
    "static": Trainer(static_graph=True, **small),
    "static unused": Trainer("unused", static_graph=True, keeps=True, **views),
    "static twice": Trainer("twice", static_graph=True),
    "power": Trainer(),
    "hook": Trainer(),
    "builtin": Trainer(),
    "compiled": Trainer(),
    "zero": Trainer(make=zero),
}
trainers["frozen"].model.module.first.requires_grad_(False)
state = power.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=1)
trainers["power"].model.register_comm_hook(state, power.powerSGD_hook)
trainers["hook"].model.register_comm_hook(Tally(), tallied)
trainers["builtin"].model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
del state
trainers["compiled"].call = torch.compile(trainers["compiled"].model, backend="eager")
torch.manual_seed(rank)
run = achar.Run("runs", every_steps=1, save_options={"durable": False})
for epoch in run.loop(range(2)):
    for step in run.loop(range(4 * epoch, 4 * epoch + 4)):
        tick()
        for trainer in trainers.values():
            trainer.step(step)
    for trainer in trainers.values():
        trainer.validate()
    trainers["zero"].optimizer.consolidate_state_dict()
for name, trainer in trainers.items():
    print(name, digest(*trainer.model.state_dict().values()))
"""


def test_every_sort_of_wrapper_resumes_exactly(tmp_path, start):
    Job(tmp_path, TRAINING, start).resumes([1, 1, 3])


def test_a_wrapper_that_the_loop_makes_is_refused(tmp_path, start):
    source = """
    model = inner = nn.Linear(2, 2)
    for step in achar.Run("runs", trust=True).loop(range(4)):
        model(torch.ones(2))
        model = nn.parallel.DistributedDataParallel(inner)
    """
    for error in Job(tmp_path, source, start).errors():
        assert "model: a DistributedDataParallel that is made inside the loop" in error
