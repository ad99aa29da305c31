"""Filling a model and an optimizer that exist, beside `load_state_dict`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import raw
import torch
from harness import OURS, Contestants, Row, both_ways, first_calls
from safetensors.torch import load_file, save_file
from torch import nn
from weights import Files, achar

WIDTH = 1024


def model_of(layers: int, words: int) -> nn.Module:
    """A language model whose memory has all been written to."""
    blocks = (nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH) for _ in range(layers))
    return nn.Sequential(nn.Embedding(words, WIDTH), *blocks)


def gigabyte_model() -> nn.Module:
    return model_of(layers=16, words=50_000)


def fillers(files: Files) -> Contestants:
    model = gigabyte_model()
    return {
        OURS: partial(achar, "load_into", model, files.ours),
        "safetensors": lambda: model.load_state_dict(load_file(files.safetensors)),
    }


def filling(folder: Path) -> Iterator[Row]:
    files, weights = Files(folder), gigabyte_model().state_dict()
    achar("save", weights, files.ours)
    save_file(weights, files.safetensors)
    del weights
    raw.cache(files.ours)
    raw.cache(files.safetensors)
    yield from both_ways("`load_into` a live 1 GB model", 1, partial(fillers, files))


def training_state(has_stepped: bool) -> dict[str, nn.Module | torch.optim.Optimizer]:
    """1 GB in all, of which AdamW allocates two thirds at its first step."""
    model = model_of(layers=5, words=20_000)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    if has_stepped:
        for parameter in model.parameters():
            parameter.grad = parameter.detach()
        optimizer.step()
        optimizer.zero_grad()
    return {"model": model, "optimizer": optimizer}


def restorers(folder: Path, has_stepped: bool) -> Contestants:
    state = training_state(has_stepped)

    def with_torch() -> None:
        for name, saved in torch.load(folder / "w.pt").items():
            state[name].load_state_dict(saved)

    return {OURS: lambda: achar("Checkpoints", folder / "run").restore(state), "torch": with_torch}


def restoring(folder: Path) -> Iterator[Row]:
    state = training_state(has_stepped=True)
    achar("Checkpoints", folder / "run").save(state, 1)
    torch.save({name: each.state_dict() for name, each in state.items()}, folder / "w.pt")
    del state
    for path in (folder / "w.pt", *folder.glob("run/*.npz")):
        raw.cache(path)
    yield from both_ways(
        "restore a live model and AdamW, 1 GB", 2, partial(restorers, folder, True)
    )
    seconds = first_calls(partial(restorers, folder, False), (OURS, "torch"))
    yield Row("the same before AdamW's first step: first call", 2, seconds)
