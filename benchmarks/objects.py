"""Pickling ordinary objects, beside the standard library's C pickler and cloudpickle."""

import math
import pickle
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from harness import OURS, Row, race

import achar


@dataclass
class Sample:
    index: int
    weight: float
    label: str


def training_log(length: int) -> list[dict[str, Any]]:
    draw = random.Random(0).random
    return [
        {"step": step, "loss": draw(), "lr": draw(), "split": "train", "batch": f"batch-{step}"}
        for step in range(length)
    ]


def samples(count: int) -> list[Sample]:
    return [Sample(index, index / 7, f"sample-{index}") for index in range(count)]


def scaler(factor: int) -> Callable[[int], float]:
    def scale(value: int) -> float:
        return math.sqrt(value) * factor

    return scale


def pickling(folder: Path) -> Iterator[Row]:
    picklers = {OURS: achar.pickle, "pickle": pickle, "cloudpickle": cloudpickle}
    for work, target, make in [
        ("a log of 200,000 small dicts", 2, training_log),
        ("200,000 dataclass instances", 3, samples),
    ]:
        obj = make(200_000)
        dumpers = {name: partial(module.dumps, obj, 5) for name, module in picklers.items()}
        yield Row(f"`dumps` of {work}", target, race(dumpers))
        loaders = {
            name: partial(picklers[name].loads, dumpers[name]()) for name in (OURS, "pickle")
        }
        del obj, dumpers
        yield Row("`loads` of the same", 1.2, race(loaders))

    closures = [scaler(factor) for factor in range(2000)]
    contestants = {
        OURS: lambda: list(map(achar.pickle.dumps, closures)),
        "cloudpickle": lambda: list(map(cloudpickle.dumps, closures)),
    }
    yield Row("`dumps` of 2,000 closures, one call each", 1, race(contestants))


def log_with_tensors(folder: Path) -> Iterator[Row]:
    log = training_log(200_000)
    run = {"log": log, "weights": [torch.rand(256, 256) for _ in range(4)]}

    def dump() -> None:
        with open(folder / "log.pkl", "wb") as file:
            pickle.dump(log, file, 5)

    def clear() -> None:
        for path in folder.iterdir():
            path.unlink()

    save = partial(achar.save, run, folder / "run.npz", durable=False)
    contestants = {OURS: save, "pickle.dump of the log": dump}
    yield Row("`save` of the log and 4 tensors, `durable=False`", 1, race(contestants, clear))
