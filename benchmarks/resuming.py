"""What a `Run` costs a script: between checkpoints, and while it saves.

Each row has a process with a `Run` and one without, since a `Run` looks at its whole process. They
take short turns, so that a drift in the machine's speed meets both.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import achar


def end_turn(start: float, items: int = 1) -> float:
    """Reports the seconds an item, waits for the next turn, and gives the time when that begins."""
    print((time.perf_counter() - start) / items, flush=True)
    if not sys.stdin.readline():
        sys.exit()
    return time.perf_counter()


def loop_in(folder: str, is_ours: bool) -> Callable[[Any], Iterable[Any]]:
    return achar.Run(folder).loop if is_ours else lambda items: items


def over_a_range(folder: str, is_ours: bool) -> None:
    start = time.perf_counter()
    for index in loop_in(folder, is_ours)(range(1, 1 << 40)):
        if not index % 100_000:
            start = end_turn(start, 100_000)


def with_workers(folder: str, is_ours: bool) -> None:
    torch.set_num_threads(1)
    data = TensorDataset(torch.randn(200_000, 64), torch.randint(10, (200_000,)))
    loader = DataLoader(data, 32, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer, start = torch.optim.AdamW(model.parameters()), time.perf_counter()
    for index, (inputs, labels) in loop_in(folder, is_ours)(enumerate(loader, 1)):
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        if not index % 128:
            start = end_turn(start, 128)


def blocked(folder: str, is_ours: bool, data: object = None, buffer: Any = None) -> None:
    """Times how long a checkpoint holds up a loop over a 100 MB model and its AdamW."""
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(24)))
    optimizer = torch.optim.AdamW(model.parameters())
    run, start = achar.Run(folder, every_steps=1), time.perf_counter()
    for _ in (run.loop if is_ours else iter)(count()):
        if not is_ours:
            state = [model.state_dict(), optimizer.state_dict(), buffer]
            torch.save(state, f"{folder}/state.pt", pickle_protocol=5)
        seconds = time.perf_counter() - start
        model(torch.ones(1, 1024)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        if buffer:
            buffer.append(np.ones(4, np.float32))
        run.checkpoints.wait()
        start = end_turn(time.perf_counter() - seconds)


def blocked_with_data(folder: str, is_ours: bool) -> None:
    blocked(folder, is_ours, data=torch.rand(250_000, 1000))


def blocked_with_a_buffer(folder: str, is_ours: bool) -> None:
    arrays = (np.full(4, index, np.float32) for index in range(1_000_000))
    blocked(folder, is_ours, buffer=deque(arrays, 1_000_000))


# The title, the pairs of processes, and the turns of each.
ROWS = {
    over_a_range: ("an item of a range, against a plain loop", 2, 9),
    with_workers: (
        "a batch of a small network fed by two workers, against a plain loop",
        20,
        20,
    ),
    blocked: ("a checkpoint of 300 MB blocks, against torch.save", 1, 5),
    blocked_with_data: ("the same, with 1 GB of training data in memory", 1, 5),
    blocked_with_a_buffer: ("the same, with a replay buffer of a million arrays", 1, 5),
}


def take_turns(work: Callable[..., None], turns: int, order: int) -> list[list[float]]:
    """For each turn, the seconds with a `Run` and without. The first turn only warms up."""
    with ExitStack() as stack:
        processes: list[Any] = []
        for argument in ("ours", "")[::order]:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir="."))
            command = [sys.executable, __file__, work.__name__, folder, argument]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            processes.append(stack.enter_context(process))
            processes[-1].stdout.readline()
        return [[one_turn(process) for process in processes][::order] for _ in range(turns)]


def one_turn(process: Any) -> float:
    process.stdin.write(b"\n")
    process.stdin.flush()
    return float(process.stdout.readline())


def main() -> None:
    print("| work | with `Run`, µs | without, µs | ratio of times | its quartiles |")
    print("| --- " * 5 + "|")
    for work, (title, pairs, turns) in ROWS.items():
        times = [turn for at in range(pairs) for turn in take_turns(work, turns, (-1) ** at)]
        medians = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
        cells = " | ".join(f"{value:,.{2 if value < 10 else 0}f}" for value in medians)
        low, ratio, high = statistics.quantiles(ours / plain for ours, plain in times)
        print(f"| {title} | {cells} | {ratio:.3g} | {low:.3g} to {high:.3g} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        globals()[sys.argv[1]](sys.argv[2], bool(sys.argv[3]))
    else:
        main()
