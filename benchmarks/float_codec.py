"""`compress="floats"` beside ZipNN, on real weights, from tensors to a file and back."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import raw
import torch
from harness import OURS, Row, race_on_warm_memory
from transformers import AutoModel, logging
from weights import Weights
from zipnn import ZipNN

import achar

MODELS = "distilbert-base-uncased", "distilgpt2"


def save_with_zipnn(weights: Weights, path: Path, threads: int) -> None:
    """Codes tensor by tensor, as ZipNN's own script for safetensors files does."""
    codec = ZipNN(input_format="torch", threads=threads)
    with path.open("wb") as file:
        sizes = {name: file.write(codec.compress(tensor)) for name, tensor in weights.items()}
    path.with_suffix(".sizes").write_bytes(pickle.dumps(sizes))


def load_with_zipnn(path: Path, threads: int) -> Weights:
    codec = ZipNN(input_format="torch", threads=threads)
    sizes = pickle.loads(path.with_suffix(".sizes").read_bytes())
    with path.open("rb") as file:
        return {name: codec.decompress(file.read(size)) for name, size in sizes.items()}


def compare(weights: Weights, label: str, folder: Path, threads: int) -> Iterator[Row]:
    ours, theirs = folder / "w.npz", folder / "w.znn"
    # ZipNN rearranges the bits of its input in place. It gets a fresh copy, which is not timed.
    spare = {name: tensor.clone() for name, tensor in weights.items()}

    def reset() -> None:
        for name, tensor in weights.items():
            spare[name].copy_(tensor)
        ours.unlink(missing_ok=True)
        theirs.unlink(missing_ok=True)

    savers = {
        OURS: partial(achar.save, weights, ours, durable=False, compress="floats"),
        "ZipNN": partial(save_with_zipnn, spare, theirs, threads),
    }
    saving = race_on_warm_memory(savers, reset)
    reset()
    for save in savers.values():
        save()
    raw.cache(ours)
    raw.cache(theirs)
    loaders = {OURS: partial(achar.load, ours), "ZipNN": partial(load_with_zipnn, theirs, threads)}
    for load in loaders.values():
        torch.testing.assert_close(load(), weights, rtol=0, atol=0)
    loading = race_on_warm_memory(loaders)
    # The command reads, decodes and checks each block too, but needs no fresh memory for them.
    command = [Path(sys.executable).with_name("achar"), "verify", ours]
    verify = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    decoding = race_on_warm_memory({OURS: verify})[OURS]

    size = sum(tensor.nbytes for tensor in weights.values())
    shares = f"{ours.stat().st_size / size:.1%} (ZipNN {theirs.stat().st_size / size:.1%})"
    yield Row(f"save {label}, to {shares}: {size / saving[OURS] / 1e9:.1f} GB/s", 1, saving)
    speeds = f"{size / loading[OURS] / 1e9:.1f} GB/s (`verify` {size / decoding / 1e9:.1f})"
    yield Row(f"load {label}: {speeds}", 1, loading)


def float_codec(folder: Path) -> Iterator[Row]:
    """Each model on one thread, and the first also on all of them."""
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    for model, threads in dict.fromkeys([*((model, 1) for model in MODELS), (MODELS[0], raw.CPUS)]):
        state = AutoModel.from_pretrained(model).state_dict()
        for dtype in ("bfloat16", "float32"):
            weights = {name: tensor.to(getattr(torch, dtype)) for name, tensor in state.items()}
            label = f"{model} in {dtype}, {threads} thread{'s' * (threads > 1)}"
            with mock.patch.dict(os.environ, ACHAR_THREADS=str(threads)):
                yield from compare(weights, label, folder, threads)
