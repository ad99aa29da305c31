"""Writes the golden archives that are missing from the folder given."""

import abc
import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import random
import sys
import threading
import typing
import weakref
from pathlib import Path

import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from torch import nn

import achar

SCALE = 3
T = typing.TypeVar("T")


def data():
    grid = np.arange(12, dtype=np.int32).reshape(3, 4)
    ring = [1]
    ring.append(ring)
    return {
        "values": [None, True, 2**70, -0.5, "né", b"\0", {1}, frozenset("a"), (1j, range(3))],
        "standard": [
            collections.OrderedDict(a=1),
            datetime.date(2000, 1, 2),
            decimal.Decimal("1.5"),
        ],
        "ring": ring,
        "grid": grid,
        "tied": grid,
        "column": grid[:, 1],
        "fortran": np.asfortranarray(grid * 2),
        "big/endian": np.array([1, 2], ">i2"),
        "records": np.array([(1, "x")], [("n", "u1"), ("s", "U1")]),
        "objects": np.array([None, "x"], object),
        "scalar": np.float32(1.5),
    }


def two_blocks():
    return np.repeat(np.arange(3, dtype=np.uint8), 500_000)


class Colour(enum.Enum):
    RED = 1


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...

    @property
    def label(self):
        return f"{type(self).__name__} of {self.area()}"


@dataclasses.dataclass(frozen=True, slots=True)
class Square(Shape):
    side: int = 2

    def area(self):
        return self.side**2 * SCALE


class Pair(typing.NamedTuple):
    left: int
    right: int = 0


class Box(typing.Generic[T]):
    def __init__(self, content: T):
        super().__init__()
        self.content, self.lock, self.itself = content, threading.Lock(), weakref.ref(self)


class Failure(Exception):
    def __init__(self, code, place):
        super().__init__(f"{code} at {place}")
        self.code = code


@functools.lru_cache
def factorial(n):
    return n * factorial(n - 1) if n else 1


def counter():
    count = 0

    def bump(by=1):
        nonlocal count
        count += by

    return bump, lambda: count


def code():
    things = Colour.RED, Square(), Pair(1), Box("x"), Failure(7, "home")
    return {"things": things, "factorial": factorial, "counter": counter()}


def tensors():
    base = torch.arange(6.0)
    return {
        "views": [base[:4], base[2:]],
        "bfloat16": base.bfloat16(),
        "conjugate": torch.tensor([1 + 2j]).conj(),
        "parameter": nn.Parameter(base.clone()),
        "sparse": torch.eye(2).to_sparse(),
        "quantized": torch.quantize_per_tensor(base, 0.5, 0, torch.qint8),
        "generator": torch.Generator().manual_seed(5),
    }


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))
        self.norm = nn.BatchNorm1d(2)
        self.head = nn.Linear(2, 1)

    def forward(self, x):
        return self.head(self.norm(self.body(x)))


def run():
    torch.manual_seed(0)
    net, batch = Net(), torch.randn(4, 2)
    net.head.register_forward_hook(lambda module, inputs, output: output + 1)
    optimizer = torch.optim.AdamW(net.parameters())
    net(batch).sum().backward()
    optimizer.step()
    graphs = {
        "fx": torch.fx.symbolic_trace(nn.Linear(2, 1)),
        "quantized": torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 1))),
        "model": torch.compile(net.eval(), backend="eager", dynamic=True),
    }
    results = {name: module(batch).detach() for name, module in graphs.items()}
    return {**graphs, "optimizer": optimizer, "batch": batch, "results": results}


def checkpoint(path):
    random.seed(1)
    np.random.seed(1)
    torch.manual_seed(1)
    achar.Checkpoints(path).save({"epoch": 2}, 5, metric=0.25, compress=True)


def distributed(path):
    state = {"weight": torch.arange(4.0), "epoch": 2}
    dcp.save(state, storage_writer=achar.integrations.dcp.Writer(path), no_dist=True)


WRITERS = {
    "data.npz": lambda path: achar.save(data(), path, metadata={"note": "golden"}),
    "compressed.npz": lambda path: achar.save(two_blocks(), path, compress=True),
    "code.npz": lambda path: achar.save(code(), path),
    "tensors.npz": lambda path: achar.save(tensors(), path),
    "run.npz": lambda path: achar.save(run(), path),
    "checkpoints": checkpoint,
    "distributed": distributed,
}

if __name__ == "__main__":
    for name, write in WRITERS.items():
        if not (path := Path(sys.argv[1], name)).exists():
            write(path)
