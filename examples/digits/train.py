"""Trains a small network on handwritten digits. Only the lines with `run` are there for achar.

usage: train.py FOLDER
"""

import sys

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, Dataset

import achar


class NoisyDigits(Dataset):
    def __init__(self) -> None:
        digits = load_digits()
        self.pixels = torch.tensor(digits.data / 16, dtype=torch.float32)
        self.labels = torch.tensor(digits.target)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.pixels[index] + 0.1 * torch.randn(64), self.labels[index]


def main(folder: str) -> None:
    torch.manual_seed(0)
    loader = DataLoader(NoisyDigits(), batch_size=16, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Dropout(0.2), nn.Linear(128, 10))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.999**step)

    run = achar.Run(folder, every_steps=50)
    for epoch in run.loop(range(6)):
        for index, (pixels, labels) in run.loop(enumerate(loader)):
            loss = nn.functional.cross_entropy(model(pixels), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if index % 80 == 0:
                print(f"epoch {epoch}  batch {index:2}  loss {loss.item():.6f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
