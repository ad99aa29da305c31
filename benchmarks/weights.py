"""Saving and loading tensors, beside torch.save, safetensors and the bare system calls."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

import numpy as np
import raw
import torch
from harness import OURS, Row, race, race_on_warm_memory
from safetensors.torch import load_file, save_file

import achar

Weights = dict[str, torch.Tensor]


def transformer(layers: int = 16, width: int = 1024) -> Weights:
    """The shapes of a language model: 1.01 GB in 194 tensors."""
    shapes = {"embed.weight": (50_000, width), "norm.weight": (width,)}
    for layer in range(layers):
        for name, rows, columns in [("qkv", 3, 1), ("out", 1, 1), ("up", 4, 1), ("down", 1, 4)]:
            shapes[f"layers.{layer}.{name}.weight"] = rows * width, columns * width
            shapes[f"layers.{layer}.{name}.bias"] = (rows * width,)
        for name in ("norm1.weight", "norm1.bias", "norm2.weight", "norm2.bias"):
            shapes[f"layers.{layer}.{name}"] = (width,)
    return {name: torch.rand(shape) for name, shape in shapes.items()}


class Files:
    """One file for each contestant."""

    def __init__(self, folder: Path) -> None:
        self.ours, self.torch = folder / "w.npz", folder / "w.pt"
        self.safetensors, self.raw = folder / "w.safetensors", folder / "w.bin"
        self.all = self.ours, self.torch, self.safetensors, self.raw

    def remove(self) -> None:
        for path in self.all:
            path.unlink(missing_ok=True)
        os.sync()

    def savers(self, weights: Weights, durable: bool) -> dict[str, Callable[[], object]]:
        def peer(save: Callable[[Weights, Path], None], path: Path) -> None:
            save(weights, path)
            if durable:
                raw.sync(path)

        return {
            OURS: partial(achar.save, weights, self.ours, durable=durable),
            "torch": partial(peer, torch.save, self.torch),
            "safetensors": partial(peer, save_file, self.safetensors),
        }

    def write(self, weights: Weights) -> None:
        for save in self.savers(weights, durable=True).values():
            save()

    def loaders(self) -> dict[str, Callable[[], object]]:
        return {
            OURS: partial(achar.load, self.ours),
            "torch": partial(torch.load, self.torch),
            # load_file only maps the file.
            "safetensors": lambda: {k: v.clone() for k, v in load_file(self.safetensors).items()},
        }


def flat_copy(weights: Weights) -> np.ndarray:
    return np.concatenate([tensor.numpy().ravel().view(np.uint8) for tensor in weights.values()])


def saves(folder: Path) -> Iterator[Row]:
    weights, files = transformer(), Files(folder)
    write = partial(raw.write, flat_copy(weights), files.raw)
    for work, target, durable in [("durable", 2, True), ("`durable=False`", 1.5, False)]:
        limits = {"raw": partial(write, threads=raw.CPUS, direct=False, sync=durable)}
        if raw.takes_direct(folder):
            limits["raw direct"] = partial(write, threads=8, direct=True, sync=durable)
        seconds = race_on_warm_memory(files.savers(weights, durable) | limits, files.remove)
        yield Row(f"save 1 GB, {work}", target, seconds)


def loads(folder: Path) -> Iterator[Row]:
    files = Files(folder)
    files.write(transformer())
    paths = files.ours, files.torch, files.safetensors
    for path in paths:
        raw.cache(path)
    limits = {"raw": partial(raw.read, files.ours, threads=raw.CPUS)}
    yield Row("load 1 GB from the page cache", 2.5, race_on_warm_memory(files.loaders() | limits))

    def touched(weights: Weights) -> object:
        return weights, [tensor.numpy().ravel()[::1024].max() for tensor in weights.values()]

    mappers = {
        OURS: lambda: touched(achar.load(files.ours, mmap=True)),
        "torch": lambda: touched(torch.load(files.torch, mmap=True)),
        "safetensors": lambda: touched(load_file(files.safetensors)),
        "raw": lambda: ((data := raw.mapped(files.ours)), data[::4096].max()),
    }
    yield Row("`mmap=True`, touching every page", 0.9, race(mappers, rounds=15))

    readers = {OURS: partial(achar.load, files.torch), "torch": partial(torch.load, files.torch)}
    yield Row("load torch's own 1 GB file, with its CRCs checked", 1, race_on_warm_memory(readers))

    limits = {"raw": partial(raw.read, files.ours, threads=8)}
    if raw.takes_direct(folder):
        limits["raw direct"] = partial(raw.read, files.ours, threads=8, direct=True)
    seconds = race_on_warm_memory(files.loaders() | limits, lambda: list(map(raw.evict, paths)))
    yield Row("load 1 GB evicted from the cache", 1.2, seconds)


def snapshots(folder: Path) -> Iterator[Row]:
    weights = transformer()
    source = flat_copy(weights)
    copy = np.empty_like(source)
    writes: list[Future[None]] = []
    contestants = {
        OURS: lambda: writes.append(achar.save_async(weights, folder / "w.npz")),
        "memcpy": partial(np.copyto, copy, source),
    }
    yield Row("`save_async` of 1 GB blocks", 1 / 1.5, race(contestants, partial(wait, writes)))
    wait(writes)


def small_tensors(folder: Path) -> Iterator[Row]:
    weights, files = {f"layer{n}.weight": torch.rand(256) for n in range(10_000)}, Files(folder)
    savers = files.savers(weights, durable=False) | {OURS: partial(achar.save, weights, files.ours)}
    yield Row("save 10,000 tensors of 1 KB", 2, race(savers, files.remove))
    files.write(weights)
    loaders = files.loaders() | {"safetensors": partial(load_file, files.safetensors)}
    yield Row("load them", 2, race(loaders))


LIST_WITH_TORCH = """
import sys, torch
for name, tensor in torch.load(sys.argv[1], mmap=True).items():
    print(name, tensor.dtype, tensor.shape)
"""


def listing(folder: Path) -> Iterator[Row]:
    torch.save(transformer(), path := folder / "w.pt")
    run = partial(subprocess.run, stdout=subprocess.DEVNULL, check=True)
    contestants = {
        OURS: partial(run, [Path(sys.executable).with_name("achar"), "ls", path]),
        "Python with torch": partial(run, [sys.executable, "-c", LIST_WITH_TORCH, path]),
    }
    yield Row("`achar ls` of a 1 GB torch file", 100, race(contestants))
