"""Peak memory beyond the object, and how time and memory grow with ten times the input."""

import ctypes
import gc
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import achar

MB = 1_000_000


def resident(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


def cost(work: Callable[[], object]) -> tuple[float, int]:
    """Seconds, and the bytes by which the resident set rose at its peak, result included."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.perf_counter()
    result = work()
    seconds, peak = time.perf_counter() - start, resident("VmHWM")
    del result
    return seconds, peak - before


def weights(megabytes: int) -> list[Any]:
    draw = np.random.default_rng(0).integers
    return [draw(16, size=(megabytes * 25, 1000), dtype=np.int32) for _ in range(10)]


def nested(depth: int) -> Any:
    chain = None
    for index in range(depth):
        chain = [index, chain]
    return chain


def views(count: int) -> list[Any]:
    storage = np.arange(count + 8)
    return [storage[start : start + 8] for start in range(count)]


def clashing(count: int) -> dict[str, Any]:
    """Only the last 1,024 bytes of a name are kept, so these all have the same."""
    return {f"{index}{'x' * 1024}": np.ones(1) for index in range(count)}


INPUTS: dict[str, tuple[Callable[[int], object], int]] = {
    "MB of tensors": (weights, 100),
    "small tensors": (lambda count: [np.ones(4) for _ in range(count)], 10_000),
    "small dicts": (lambda count: [{"step": n, "loss": n / 7} for n in range(count)], 100_000),
    "levels of nesting": (nested, 100_000),
    "clashing names": (clashing, 2_000),
    "views of one storage": (views, 10_000),
}


def print_memory(path: Path) -> None:
    def line(work: str, run: Callable[[], object], result: int = 0) -> None:
        print(f"| {work} | {max(cost(run)[1] - result, 0) / MB:.0f} |", flush=True)

    print("| work on 1 GB | peak MB beyond the object |\n| --- | --- |")
    arrays = weights(1000)
    save = partial(achar.save, file=path)
    line("save, every other column", partial(save, [array[:, ::2] for array in arrays]))
    line("save, `compress=True`", partial(save, arrays, compress=True))
    line("load that", partial(achar.load, path), 1000 * MB)
    line("save", partial(save, arrays))
    line("load", partial(achar.load, path), 1000 * MB)
    line("read a slice of 1 MB", lambda: achar.open(path).slice("3")[1000:1250], MB)
    line("`fingerprint`, transposed", partial(achar.fingerprint, [array.T for array in arrays]))


def round_trip_cost(name: str, size: int, path: Path) -> tuple[float, int]:
    obj = INPUTS[name][0](size)

    def round_trip() -> object:
        achar.save(obj, path, durable=False)
        return achar.load(path)

    costs = []
    for _ in range(5):
        path.unlink(missing_ok=True)
        costs.append(cost(round_trip))
    return statistics.median(seconds for seconds, _ in costs), max(peak for _, peak in costs)


def print_growth(path: Path) -> None:
    print("| save and load | at ten times that: time | memory |\n| --- | --- | --- |")
    # A process for each, so that none inherits another's freed memory.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name, (_, size) in INPUTS.items():
            small, large = (pool.apply(round_trip_cost, (name, n, path)) for n in (size, 10 * size))
            seconds, peak = large[0] / small[0], large[1] / small[1]
            print(f"| {size:,} {name} | {seconds:.1f}x | {peak:.1f}x |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as folder:
        achar.save(np.ones(1), path := Path(folder, "costs.npz"))
        achar.fingerprint(achar.load(path))  # all imports are done before anything is measured
        print_growth(path)
        print()
        print_memory(path)
