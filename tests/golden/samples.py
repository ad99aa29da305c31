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
import tempfile
import threading
import typing
import weakref
from pathlib import Path

import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler

import achar
from achar import _rebuild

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


def distributed_wrapper(path):
    pair = TwoTensor(torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0]))
    state = {"pair": pair, "half": torch.ones(2, 1).half(), "loss": np.float32(0.5)}
    state["best"] = float("inf")
    dcp.save(state, storage_writer=achar.integrations.dcp.Writer(path), no_dist=True)


class Halved(torch.Tensor):
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.detach.default:
            return Halved(args[0].inner)
        return func(*(a.inner / 2 if isinstance(a, Halved) else a for a in args), **(kwargs or {}))


def layouts():
    rows = [torch.tensor([1.0]), torch.tensor([2.0, 3.0])]
    return {
        "jagged": torch.nested.nested_tensor(rows, layout=torch.jagged),
        "nested": torch.nested.nested_tensor(rows),
        "meta": torch.empty(2, 3, dtype=torch.float16, device="meta").T,
        "mkldnn": torch.eye(2).to_mkldnn(),
        "uninitialized": nn.UninitializedParameter(dtype=torch.float64),
        "wrapper": Halved(torch.tensor([2.0, 6.0])),
    }


class Affine(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([2.0, 3.0]))

    def forward(self, x):
        return x * self.weight + 1


def negate(x: torch.Tensor) -> torch.Tensor:
    return -x


def linear():
    layer = nn.Linear(2, 1)
    layer.load_state_dict({"weight": torch.tensor([[2.0, 3.0]]), "bias": torch.ones(1)})
    return layer


def programs():
    from torch.utils.mkldnn import to_mkldnn

    @torch.library.custom_op("golden::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return x * 3

    triple.register_fake(torch.empty_like)
    triple.register_autograd(lambda context, grad: grad * 3)
    exported = torch.export.export(Affine(), (torch.ones(2),))
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds absolute paths.
    return {
        "compiled": torch.compile(lambda x: x + 5, backend="eager"),
        "exported": exported,
        "operator": triple,
        "script module": torch.jit.script(Affine()),
        "script function": torch.jit.script(negate),
        "mkldnn": to_mkldnn(linear()).eval(),
    }


def marked():
    """Each part breaks the graph, so the whole compiles only while all of them are marked."""

    @torch.compiler.allow_in_graph
    def double(x):
        return torch._dynamo.graph_break() or 2 * x

    @torch._dynamo.nonstrict_trace
    def triple(x):
        return torch._dynamo.graph_break() or 3 * x

    @torch.compiler.allow_in_graph
    class Negate(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return torch._dynamo.graph_break() or -x

    class Marked(nn.Module):
        def forward(self, x):
            return Negate.apply(triple(double(x)))

    return torch.compile(Marked(), backend="eager", fullgraph=True)


def scheduled():
    optimizer = torch.optim.SGD(Affine().parameters(), lr=1.0)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    optimizer.step(), scheduler.step()
    return optimizer, scheduler


def loaders():
    items = list(range(8))
    shuffled = RandomSampler(items, generator=torch.Generator().manual_seed(0))
    ranked = DistributedSampler(items, 2, 1, shuffle=False)
    begun = {
        "shuffled": iter(DataLoader(items, 2, sampler=shuffled)),
        "ranked": iter(DataLoader(items, 2, sampler=ranked)),
    }
    for batches in begun.values():
        next(batches)
    persistent = DataLoader(items, 4, num_workers=1, persistent_workers=True)
    list(persistent)
    unbegun = iter(DataLoader(items, 3))
    return {**begun, "unbegun": unbegun, "sampler": ranked, "persistent": persistent}


def foreign_rank(path):
    """A program may copy the rank out of a sampler that another rank saved."""
    rank = _rebuild.sampler_rank(1, 2, (1, 2))
    achar.save({"rank": rank}, path)


def parallel(path):
    with tempfile.TemporaryDirectory() as folder:
        store = f"file://{folder}/store"
        torch.distributed.init_process_group("gloo", store, rank=0, world_size=1)
        achar.save(nn.parallel.DistributedDataParallel(linear()), path)
        torch.distributed.destroy_process_group()


def transformer(path):
    from transformers import GPT2Config, GPT2Model

    torch.manual_seed(0)
    sizes = {"vocab_size": 4, "n_positions": 4, "n_embd": 4, "n_layer": 1, "n_head": 1}
    model = GPT2Model(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    result = model(torch.tensor([[1, 2, 3]])).last_hidden_state.detach()
    achar.save({"model": model, "result": result}, path, compress=True)


WRITERS = {
    "data.npz": lambda path: achar.save(data(), path, metadata={"note": "golden"}),
    "compressed.npz": lambda path: achar.save(two_blocks(), path, compress=True),
    "code.npz": lambda path: achar.save(code(), path),
    "tensors.npz": lambda path: achar.save(tensors(), path),
    "run.npz": lambda path: achar.save(run(), path),
    "checkpoints": checkpoint,
    "distributed": distributed,
    "distributed-wrapper": distributed_wrapper,
    "layouts.npz": lambda path: achar.save(layouts(), path),
    "programs.npz": lambda path: achar.save(programs(), path),
    "marked.npz": lambda path: achar.save(marked(), path),
    "scheduled.npz": lambda path: achar.save(scheduled(), path),
    "loaders.npz": lambda path: achar.save(loaders(), path, compress=True),
    "foreign-rank.npz": foreign_rank,
    "load-into.npz": lambda path: achar.save(achar.load_into, path),
    "parallel.npz": parallel,
    "transformer.npz": transformer,
}

if __name__ == "__main__":
    for name, write in WRITERS.items():
        if not (path := Path(sys.argv[1], name)).exists():
            write(path)
