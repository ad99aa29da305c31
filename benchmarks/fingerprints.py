"""Hashing and caching, beside Datasets, joblib and Dask."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import joblib
import numpy as np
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


def _norm(x: float, scale: float = 2.0) -> float:
    return float(np.hypot(x, scale))


def _ramp(count: int, names: list[str]) -> dict[str, np.ndarray]:
    return {name: np.arange(count) for name in names}


_SCALES = {"train": 2.0, "test": 3.0}


def _scaled(x: float, split: str) -> float:
    return x * _SCALES[split]


def cache_hits(folder: Path) -> Iterator[Row]:
    caches = {OURS: achar.cache(folder), "joblib": joblib.Memory(folder, verbose=0).cache}

    def hits(cached: Callable[..., object], rest: tuple[object, ...]) -> None:
        for number in range(1000):
            cached(number, *rest)

    for work, function, rest in [
        ("a number", _norm, ()),
        ("two small arrays", _ramp, (["a", "b"],)),
        ("a number, from a function that reads a global dict", _scaled, ("train",)),
    ]:
        runs = {name: partial(hits, cache(function), rest) for name, cache in caches.items()}
        yield Row(f"1,000 cache hits that each give {work}", 1, race(runs))
