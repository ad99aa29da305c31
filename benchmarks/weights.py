"""Saving and loading tensors, beside torch.save, safetensors and the bare system calls."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import raw
import torch
from harness import OURS, Contestants, Row, both_ways, race
from safetensors.torch import load_file, save_file

Weights = dict[str, torch.Tensor]


def achar(name: str, *arguments: object, **options: object) -> Any:
    """Calls `achar.name`. The import is here, so that a first call includes it."""
    return getattr(import_module("achar"), name)(*arguments, **options)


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
            OURS: partial(achar, "save", weights, self.ours, durable=durable),
            "torch": partial(peer, torch.save, self.torch),
            "safetensors": partial(peer, save_file, self.safetensors),
        }

    def write(self, weights: Weights) -> None:
        for save in self.savers(weights, durable=True).values():
            save()

    def loaders(self) -> dict[str, Callable[[], object]]:
        return {
            OURS: partial(achar, "load", self.ours),
            "torch": partial(torch.load, self.torch),
            # load_file only maps the file.
            "safetensors": lambda: {k: v.clone() for k, v in load_file(self.safetensors).items()},
        }


def flat_copy(weights: Weights) -> np.ndarray:
    return np.concatenate([tensor.numpy().ravel().view(np.uint8) for tensor in weights.values()])


def savers(files: Files, durable: bool) -> Contestants:
    weights = transformer()
    write = partial(raw.write, flat_copy(weights), files.raw, sync=durable)
    limits = {"raw": partial(write, threads=raw.CPUS, direct=False)}
    # Direct I/O waits for the disk, which `durable=False` is there to avoid.
    if durable and raw.takes_direct(files.raw.parent):
        limits["raw direct"] = partial(write, threads=8, direct=True)
    return files.savers(weights, durable) | limits


def saves(folder: Path) -> Iterator[Row]:
    files = Files(folder)
    for work, target, durable in [("durable", 2, True), ("`durable=False`", 1.2, False)]:
        set_up = partial(savers, files, durable)
        yield from both_ways(
            f"save 1 GB, {work}", target, set_up, files.remove, holds_at_limit=not durable
        )


def cached_loaders(files: Files) -> Contestants:
    read = partial(raw.read, files.ours, threads=raw.CPUS)
    return files.loaders() | {"raw": read, "raw small pages": partial(read, huge=False)}


def mappers(files: Files) -> Contestants:
    def touched(weights: Weights) -> object:
        return weights, [tensor.numpy().ravel()[::1024].max() for tensor in weights.values()]

    return {
        OURS: lambda: touched(achar("load", files.ours, mmap=True)),
        "torch": lambda: touched(torch.load(files.torch, mmap=True)),
        "safetensors": lambda: touched(load_file(files.safetensors)),
        "raw": lambda: ((data := raw.mapped(files.ours)), data[::4096].max()),
    }


def torch_file_loaders(files: Files) -> Contestants:
    return {OURS: partial(achar, "load", files.torch), "torch": partial(torch.load, files.torch)}


def evicted_loaders(files: Files) -> Contestants:
    read = partial(raw.read, files.ours, threads=8)
    direct = (
        {"raw direct": partial(read, direct=True)} if raw.takes_direct(files.raw.parent) else {}
    )
    return files.loaders() | {"raw": read} | direct


def loads(folder: Path) -> Iterator[Row]:
    files = Files(folder)
    files.write(transformer())
    paths = files.ours, files.torch, files.safetensors
    for path in paths:
        raw.cache(path)
    for work, target, set_up in [
        ("load 1 GB from the page cache", 1.2, cached_loaders),
        ("`mmap=True`, touching every page", 0.9, mappers),
        ("load torch's own 1 GB file, with its CRCs checked", 1, torch_file_loaders),
    ]:
        yield from both_ways(work, target, partial(set_up, files))
    yield from both_ways(
        "load 1 GB evicted from the cache",
        1.2,
        partial(evicted_loaders, files),
        lambda: list(map(raw.evict, paths)),
    )


def snapshot_takers(path: Path, writes: list[Future[None]]) -> Contestants:
    weights = transformer()
    source = flat_copy(weights)
    return {
        OURS: lambda: writes.append(achar("save_async", weights, path)),
        "memcpy": partial(np.copyto, np.empty_like(source), source),
    }


def snapshots(folder: Path) -> Iterator[Row]:
    writes: list[Future[None]] = []
    set_up = partial(snapshot_takers, folder / "w.npz", writes)
    yield from both_ways("`save_async` of 1 GB blocks", 1 / 1.5, set_up, partial(wait, writes))
    wait(writes)


def small_tensors(folder: Path) -> Iterator[Row]:
    weights, files = {f"layer{n}.weight": torch.rand(256) for n in range(10_000)}, Files(folder)
    savers = files.savers(weights, durable=False) | {
        OURS: partial(achar, "save", weights, files.ours)
    }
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
