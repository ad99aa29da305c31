"""What a `Run` costs a script: between checkpoints, and while it saves."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import achar

ROUNDS = 9
SAVES = 5


def loop_in(folder: str, is_ours: bool) -> Callable[[Any], Iterable[Any]]:
    return achar.Run(folder).loop if is_ours else lambda items: items


def over_a_range(folder: str, is_ours: bool) -> float:
    """Seconds an item. The first two are left out, since they take and check the first state."""
    count, start = 1_000_000, 0.0
    for index in loop_in(folder, is_ours)(range(count + 3)):
        if index == 2:
            start = time.perf_counter()
        elif index == count + 2:
            seconds = time.perf_counter() - start
    return seconds / count


def with_workers(folder: str, is_ours: bool) -> float:
    """Seconds a batch, from the tenth to the last."""
    torch.set_num_threads(1)
    data = TensorDataset(torch.randn(64_000, 64), torch.randint(10, (64_000,)))
    loader = DataLoader(data, 32, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.AdamW(model.parameters())
    times = []
    for inputs, labels in loop_in(folder, is_ours)(loader):
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter())
    return (times[-1] - times[10]) / (len(times) - 11)


def blocked(folder: str, is_ours: bool, data: object = None, buffer: Any = None) -> float:
    """Seconds for which a checkpoint holds up a loop over a 100 MB model and its AdamW."""
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(24)))
    optimizer = torch.optim.AdamW(model.parameters())
    run, pauses, end = achar.Run(folder, every_steps=1), [], time.perf_counter()
    for _ in (run.loop if is_ours else iter)(range(SAVES + 1)):
        if not is_ours:
            state = [model.state_dict(), optimizer.state_dict(), buffer]
            torch.save(state, f"{folder}/state.pt", pickle_protocol=5)
        pauses.append(time.perf_counter() - end)
        model(torch.ones(1, 1024)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        if buffer:
            buffer.append(np.ones(4, np.float32))
        run.checkpoints.wait()
        end = time.perf_counter()
    return statistics.median(pauses[1:])


def blocked_with_data(folder: str, is_ours: bool) -> float:
    return blocked(folder, is_ours, data=torch.rand(250_000, 1000))


def blocked_with_a_buffer(folder: str, is_ours: bool) -> float:
    arrays = (np.full(4, index, np.float32) for index in range(1_000_000))
    return blocked(folder, is_ours, buffer=deque(arrays, 1_000_000))


ROWS = {
    over_a_range: ("an item of a range, against a plain loop", ROUNDS),
    with_workers: ("a batch of a small network fed by two workers, against a plain loop", ROUNDS),
    blocked: ("a checkpoint of 300 MB blocks, against torch.save", 1),
    blocked_with_data: ("the same, with 1 GB of training data in memory", 1),
    blocked_with_a_buffer: ("the same, with a replay buffer of a million arrays", 1),
}


def in_a_new_process(work: Callable[..., float], is_ours: bool) -> float:
    """A `Run` looks at the whole process, and changes how its loaders start."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        command = [sys.executable, __file__, work.__name__, folder, "ours" * is_ours]
        return float(subprocess.check_output(command))


def main() -> None:
    print("| work | with `Run`, µs | without, µs | ratio of times |\n| --- | --- | --- | --- |")
    for work, (title, rounds) in ROWS.items():
        times: dict[bool, list[float]] = {True: [], False: []}
        for turn in range(rounds):
            for is_ours in (True, False) if turn % 2 else (False, True):
                times[is_ours].append(in_a_new_process(work, is_ours) * 1e6)
        ours, plain = statistics.median(times[True]), statistics.median(times[False])
        cells = (f"{value:,.{2 if value < 10 else 0}f}" for value in (ours, plain))
        print(f"| {title} | {' | '.join(cells)} | {ours / plain:.2f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(globals()[sys.argv[1]](sys.argv[2], bool(sys.argv[3])))
    else:
        main()
