"""Hashing, beside the hashers of Datasets, joblib and Dask."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import joblib
import torch
from dask.tokenize import tokenize
from datasets.fingerprint import Hasher
from harness import OURS, Row, race
from objects import training_log

import achar


def hashing(folder: Path) -> Iterator[Row]:
    hashers = {
        OURS: achar.fingerprint,
        "datasets": Hasher.hash,
        "joblib": joblib.hash,
        "dask": tokenize,
    }
    tensors = {f"layer{n}": torch.rand(1024, 1024) for n in range(60)}
    for work, target, obj in [
        ("a log of 20,000 small dicts", 10, training_log(20_000)),
        ("250 MB of tensors", 5, tensors),
    ]:
        contestants = {name: partial(hasher, obj) for name, hasher in hashers.items()}
        yield Row(f"`fingerprint` of {work}", target, race(contestants))
