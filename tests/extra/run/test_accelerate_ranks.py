"""The objects that accelerate has prepared, on three ranks."""

import pytest
from jobs import Job
from scripts import torch_starter

start = pytest.fixture(scope="module")(torch_starter)

TRAINING = """
from accelerate import Accelerator, DataLoaderConfiguration

loading = DataLoaderConfiguration(LOADING)
accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2, dataloader_config=loading)
model = nn.Sequential(nn.Linear(7, 17), nn.Dropout(0.2), nn.Linear(17, 2))
optimizer = torch.optim.AdamW(model.parameters(), 0.05)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3)
loader = torch.utils.data.DataLoader(torch.randn(56, 7), 4, shuffle=True)
model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
assert type(model) is nn.parallel.DistributedDataParallel
torch.manual_seed(rank)
run, losses = achar.Run("runs", every_steps=1), []
for epoch in run.loop(range(2)):
    for batch in run.loop(loader):
        tick()
        with accelerator.accumulate(model):
            accelerator.backward(model(batch).square().mean())
            optimizer.step(), schedule.step(), optimizer.zero_grad()
        losses.append(accelerator.gather_for_metrics(batch.sum(1)))
print(digest(*losses, *model.state_dict().values()))
"""


@pytest.mark.parametrize("loading", ["", "dispatch_batches=True"])
def test_prepared_objects_resume_exactly(tmp_path, start, loading):
    Job(tmp_path, TRAINING.replace("LOADING", loading), start).resumes([3, 1, 3])
