"""Trains a small network on handwritten digits, and saves the whole program as it goes.

usage: train.py FOLDER
"""

import sys

import torch
from sklearn.datasets import load_digits
from torch import nn

import achar

STEPS = 1200
SAVE_EVERY = 100
BATCH = 64


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Dropout(0.2))
        self.head = nn.Linear(128, 10)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(pixels))


class Trainer:
    def __init__(self, folder: str, warmup: int = 50) -> None:
        digits = load_digits()
        self.pixels = torch.tensor(digits.data / 16, dtype=torch.float32)
        self.labels = torch.tensor(digits.target)
        self.model = Network()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-3)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, lambda step: min((step + 1) / warmup, 0.999**step)
        )
        self.folder = folder
        self.step = 0
        self.batches: list[list[int]] = []

    def next_batch(self) -> list[int]:
        if not self.batches:
            self.batches = [rows.tolist() for rows in torch.randperm(len(self.labels)).split(BATCH)]
        return self.batches.pop()

    def run(self) -> None:
        store = achar.Checkpoints(self.folder)
        while self.step < STEPS:
            rows = self.next_batch()
            loss = nn.functional.cross_entropy(self.model(self.pixels[rows]), self.labels[rows])
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.schedule.step()
            self.step += 1
            if self.step % SAVE_EVERY == 0:
                store.save(self, self.step)
                print(f"step {self.step:4}  loss {loss.item():.6f}  saved", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    Trainer(sys.argv[1]).run()
