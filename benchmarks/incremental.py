"""Incremental checkpoints, beside torch.save with fsync and beside achar's own full save."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import raw
import torch
from harness import OURS, Row, race_on_warm_memory
from weights import Weights, transformer

import achar


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def saver(folder: Path, weights: Weights, **options: bool) -> Callable[[], object]:
    """Each call saves the next step durably, and rotates the folder."""
    store, steps = achar.Checkpoints(folder, keep=2, **options), count()
    return lambda: store.save(weights, next(steps))


def train(tensors: Weights) -> None:
    for tensor in tensors.values():
        tensor += 1
    os.sync()


def mostly_frozen(folder: Path) -> Iterator[Row]:
    weights, path = transformer(), folder / "w.pt"
    hundredth = sum(tensor.numel() for tensor in weights.values()) // 99
    adapter = {f"adapter.{at}.weight": torch.rand(hundredth // 32) for at in range(32)}
    weights |= adapter
    ours = saver(folder / "frozen", weights, incremental=True)
    ours()
    first = size_of(folder / "frozen")
    train(adapter)
    ours()
    added = size_of(folder / "frozen") / first - 1

    def peer() -> None:
        torch.save(weights, path)
        raw.sync(path)

    def before() -> None:
        path.unlink(missing_ok=True)
        train(adapter)

    seconds = race_on_warm_memory({OURS: ours, "torch": peer}, before)
    yield Row(f"incremental save, 1 GB, 99% frozen (adds {added:.2%})", 5, seconds)


def all_changing(folder: Path) -> Iterator[Row]:
    weights = transformer(layers=6)
    contestants = {
        OURS: saver(folder / "incremental", weights, incremental=True),
        "full save": saver(folder / "full", weights),
    }
    seconds = race_on_warm_memory(contestants, partial(train, weights))
    yield Row("incremental save, 0.5 GB, none frozen", 0.67, seconds)
