"""Saving and loading a GPU's tensors, beside torch.save and safetensors."""

import argparse
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

import raw
import torch
from harness import HEADER, OURS, Contestants, Row, race, table_line
from safetensors.torch import load_file, save_file
from torch import nn

import achar

TARGET = 2


def network(device: torch.device, width: int) -> nn.Module:
    """1.07 GB in 128 tensors, at a width of 2,048."""
    return nn.Sequential(*(nn.Linear(width, width) for _ in range(64))).to(device)


def rows(folder: Path, device: torch.device, width: int, rounds: int) -> Iterator[Row]:
    synchronize = partial(torch.get_device_module(device).synchronize, device)

    def row(work: str, runs: Contestants, before: Callable[[], object] = synchronize) -> Row:
        finished = {name: lambda run=run: (run(), synchronize()) for name, run in runs.items()}
        return Row(f"{device.type}: {work}", TARGET, race(finished, before, rounds))

    model = network(device, width)
    weights = model.state_dict()
    ours, theirs, safe = paths = folder / "w.npz", folder / "w.pt", folder / "w.safetensors"
    futures: list[Future[None]] = []

    def remove() -> None:
        wait(futures)
        for path in paths:
            path.unlink(missing_ok=True)
        os.sync()

    def savers(saved: dict[str, torch.Tensor], durable: bool) -> Contestants:
        def peer(save: Callable[..., None], path: Path) -> None:
            save(saved, path)
            if durable:
                raw.sync(path)

        def save_dense(tensors: dict[str, torch.Tensor], path: Path) -> None:
            save_file({name: each.contiguous() for name, each in tensors.items()}, path)

        return {
            OURS: partial(achar.save, saved, ours, durable=durable),
            "torch": partial(peer, torch.save, theirs),
            "safetensors": partial(peer, save_dense, safe),
        }

    size = f"{sum(each.nbytes for each in weights.values()) / 1e9:.2g} GB"
    yield row(f"save {size}, durable", savers(weights, durable=True), remove)
    yield row(f"save {size}, `durable=False`", savers(weights, durable=False), remove)
    permuted = {name: each.view(2, width // 2, -1).mT for name, each in weights.items()}
    yield row(f"save {size} of permuted tensors", savers(permuted, durable=False), remove)
    snapshots = {
        OURS: lambda: futures.append(achar.save_async(weights, ours, durable=False)),
        "a copy to the host": lambda: [each.to("cpu", copy=True) for each in weights.values()],
    }
    yield row(f"the pause for a background save of {size}", snapshots, remove)

    remove()
    for save in savers(weights, durable=False).values():
        save()
    peers = {
        "torch": partial(torch.load, theirs, map_location=device),
        "safetensors": partial(load_file, safe, device=str(device)),
    }
    for path, names in (ours, peers), (theirs, ["torch"]), (safe, ["safetensors"]):
        loaders = {OURS: partial(achar.load, path, device=device)} | {n: peers[n] for n in names}
        yield row(f"load {size} from a cached `{path.suffix}`", loaders)
    fillers = {
        OURS: partial(achar.load_into, model, ours),
        "torch": lambda: model.load_state_dict(torch.load(theirs, "cpu", mmap=True)),
        "safetensors": lambda: model.load_state_dict(load_file(safe)),
    }
    yield row(f"`load_into` a live {size} model", fillers)
    hashers = {
        OURS: partial(achar.fingerprint, weights),
        "sha256": lambda: [
            hashlib.sha256(each.cpu().numpy()).digest() for each in weights.values()
        ],
    }
    yield row(f"`fingerprint` of {size}", hashers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--folder", default=".", help="on the disk to measure; needs 4 GB")
    parser.add_argument("--width", type=int, default=2048, help="of each of the 64 layers")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(HEADER)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        for row in rows(Path(folder), arguments.device, arguments.width, arguments.rounds):
            print(table_line(row), flush=True)


if __name__ == "__main__":
    main()
