"""`achar convert` beside `dcp_to_torch_save`, merging a distributed checkpoint into one torch file.

Each contestant is a new process, which reads cached files. The peer's time is given for the whole
process and for the call alone. achar syncs its output and torch does not, so a last row has the
peer sync too.
"""

import json
import math
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import raw
import torch
import torch.distributed.checkpoint as dcp
from harness import OURS, Row, Seconds, race
from torch.distributed.checkpoint import metadata, planner

PEER = "dcp_to_torch_save"
ROUNDS = 5
TENSORS, SHAPE = 32, (2048, 4096)
SIZE = TENSORS * math.prod(SHAPE) * 4
# The number of ranks, and the dimension that they cut.
LAYOUTS = {
    "8 ranks, by rows": (8, 0),
    "8 ranks, by columns": (8, 1),
    "256 ranks, by rows": (256, 0),
}

MERGE = """
import sys, time
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
start = time.perf_counter()
dcp_to_torch_save(*sys.argv[1:])
print(time.perf_counter() - start)
"""

# A child's peak memory starts from its parent's size, so a small process starts each contestant.
MEASURE = """
import json, os, resource, subprocess, sys, time
start = time.perf_counter()
printed = subprocess.check_output(sys.argv[1:], text=True)
ended = time.perf_counter()
os.fsync(os.open(sys.argv[-1], os.O_RDONLY))
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
print(json.dumps([ended - start, time.perf_counter() - ended, peak, printed]))
"""


class Cutting(dcp.DefaultSavePlanner):
    """Cuts each tensor as that many ranks would, so that one process can write their chunks."""

    def __init__(self, ranks: int, dim: int) -> None:
        super().__init__()
        self.ranks, self.dim = ranks, dim

    def create_local_plan(self) -> planner.SavePlan:
        items = []
        for name, tensor in self.state_dict.items():
            properties = metadata.TensorProperties.create_from_tensor(tensor)
            for rank, part in enumerate(tensor.chunk(self.ranks, self.dim)):
                corner = torch.Size(rank * n * (d == self.dim) for d, n in enumerate(part.shape))
                chunk = metadata.ChunkStorageMetadata(corner, part.shape)
                data = planner.TensorWriteData(chunk, properties, tensor.shape)
                index = metadata.MetadataIndex(name, corner)
                items.append(
                    planner.WriteItem(index, planner.WriteItemType.SHARD, tensor_data=data)
                )
        return planner.SavePlan(items, planner_data=self.mappings)

    def resolve_data(self, item: planner.WriteItem) -> torch.Tensor:
        chunk, tensor = item.tensor_data.chunk, self.state_dict[item.index.fqn]
        return tensor.narrow(self.dim, chunk.offsets[self.dim], chunk.sizes[self.dim]).contiguous()


def write(folder: Path, ranks: int, dim: int) -> None:
    state = {f"layers.{layer}.weight": torch.randn(SHAPE) for layer in range(TENSORS)}
    writer = dcp.FileSystemWriter(folder, thread_count=ranks)  # A file for each thread.
    with warnings.catch_warnings(action="ignore"):
        dcp.save(state, storage_writer=writer, planner=Cutting(ranks, dim), no_dist=True)


def time_disk(path: Path) -> dict[str, float]:
    """How long the disk needs to take that many bytes durably."""
    data = np.random.default_rng(0).integers(0, 256, SIZE, np.uint8)
    write = partial(raw.write, data, path, threads=raw.CPUS, direct=True, sync=True)
    seconds = race({"raw": write}, partial(path.unlink, missing_ok=True), ROUNDS)
    path.unlink()
    return seconds


def compare(label: str, source: Path, folder: Path) -> Iterator[Row]:
    commands = {
        OURS: [Path(sys.executable).with_name("achar"), "convert", source, folder / "ours.pt"],
        PEER: [sys.executable, "-W", "ignore", "-c", MERGE, source, folder / "theirs.pt"],
    }
    runs: dict[str, list[list]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            command[-1].unlink(missing_ok=True)
            printed = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *command])
            runs[name].append(json.loads(printed))
    ours, theirs = (torch.load(command[-1], mmap=True) for command in commands.values())
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)
    for command in commands.values():
        command[-1].unlink()

    whole = {name: Seconds(run[0] for run in each) for name, each in runs.items()}
    whole |= time_disk(folder / "raw")
    peak = {name: max(run[2] for run in each) / 1e6 for name, each in runs.items()}
    call = Seconds(float(run[3]) for run in runs[PEER])
    synced = Seconds(float(run[3]) + run[1] for run in runs[PEER])
    memory = f"in {peak[OURS]:,.0f} MB (torch {peak[PEER]:,.0f})"
    yield Row(f"merge {SIZE / 1e9:.1f} GB from {label}, {memory}", 3, whole)
    yield Row("the same, without torch's import", 3, whole | {PEER: call})
    yield Row("the same, without torch's import and with a sync", 3, whole | {PEER: synced})


def merging(folder: Path) -> Iterator[Row]:
    source = folder / "checkpoint"
    for label, layout in LAYOUTS.items():
        write(source, *layout)
        yield from compare(label, source, folder)
        shutil.rmtree(source)
