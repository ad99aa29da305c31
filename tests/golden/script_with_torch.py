"""As `script.py`, with torch. All its numbers are whole, so that no machine rounds otherwise."""

import os

import torch
from torch.utils.data import DataLoader, Dataset

import achar


class Noisy(Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return torch.randint(3, (2,)).float() + index


torch.manual_seed(0)
model, table = torch.nn.Linear(2, 1, bias=False), torch.arange(8.0).view(4, 2)
torch.nn.init.ones_(model.weight)
optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=1)
generator = torch.Generator().manual_seed(0)
loader = DataLoader(Noisy(), 2, shuffle=True, num_workers=1, persistent_workers=True)

run = achar.Run("saved", every_steps=4, keep=1, background=False)
for epoch in run.loop(range(3)):
    for index, batch in run.loop(enumerate(loader)):
        if (epoch, index) == (1, 1):
            row, first = table[index], model(batch).sum()
        model(batch + torch.randint(3, (2,), generator=generator)).sum().backward()
        if index % 2:
            optimizer.step()
            optimizer.zero_grad()
        if (epoch, index) == (1, 4) and "STOP" in os.environ:
            os._exit(0)
print(model.weight.tolist(), row.data_ptr() == table[1].data_ptr(), first.item())
