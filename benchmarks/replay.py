"""A `Run`'s checkpoint of a replay buffer, against the standard pickle of the same buffer.

Each save or load is the first in a new process. A `Run` syncs its file, and pickle does not.
"""

import json
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

REPEATS = 3
# The title, the transitions, their number, and whether the script fills the buffer before its loop.
ROWS = (
    ("a million tuples of arrays and scalars", "arrays", 1_000_000, False),
    ("the same, filled before the loop", "arrays", 1_000_000, True),
    ("30,000 named tuples of tensors", "tensors", 30_000, False),
)
COLUMNS = {
    "held up": "s",
    "written": "s",
    "load": "s",
    "size": "MB",
    "memory to save": "MB",
    "memory to load": "MB",
}


class Transition(NamedTuple):
    state: Any
    action: Any
    next_state: Any
    reward: Any


def arrays(np: Any) -> Iterator[tuple[Any, ...]]:
    random = np.random.default_rng(0)
    state = random.random(4, np.float32)
    while True:
        following = random.random(4, np.float32)
        yield state, state.argmax(), state[0], following, bool(state[1] < 0.05)
        state = following


def tensors(torch: Any) -> Iterator[Transition]:
    state = torch.rand(4).unsqueeze(0)
    while True:
        following = torch.rand(4).unsqueeze(0)
        yield Transition(state, state.argmax().view(1, 1), following, torch.ones(1))
        state = following


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def report(figures: dict[str, float]) -> None:
    print(json.dumps(figures), flush=True)
    os._exit(0)


def report_save(held_up: float, written: float) -> None:
    size = max(file.stat().st_size for file in Path().rglob("*")) / 1e6
    report(
        {"held up": held_up, "written": written, "size": size, "memory to save": peak_megabytes()}
    )


def report_load(seconds: float) -> None:
    report({"load": seconds, "memory to load": peak_megabytes()})


def with_run(buffer: deque[Any], fill: Any) -> None:
    import achar

    began, clock = time.perf_counter(), []
    run = achar.Run("run", every_steps=1, exclude=["began", "clock"])
    for step in run.loop(range(2)):
        if not step:
            fill()
            buffer.append(buffer[-1])
            clock.append(time.perf_counter())
        elif clock:
            held_up = time.perf_counter() - clock[0]
            run.checkpoints.wait()
            report_save(held_up, time.perf_counter() - clock[0])
        else:
            report_load(time.perf_counter() - began)


def with_pickle(buffer: deque[Any], fill: Any) -> None:
    if os.path.exists("buffer.pkl"):
        began = time.perf_counter()
        with open("buffer.pkl", "rb") as file:
            loaded = pickle.load(file)
        buffer.clear()
        buffer.extend(loaded)
        report_load(time.perf_counter() - began)
    fill()
    began = time.perf_counter()
    with open("buffer.pkl", "wb") as file:
        pickle.dump(buffer, file, 5)
    seconds = time.perf_counter() - began
    report_save(seconds, seconds)


def script(side: str, kind: str, count: int, is_filled_first: bool) -> None:
    """Saves the buffer, or loads it if the working folder has it already."""
    library = __import__("numpy" if kind == "arrays" else "torch")
    buffer: deque[Any] = deque(maxlen=count)

    def fill() -> None:
        buffer.extend(islice(globals()[kind](library), count - len(buffer)))

    if is_filled_first:
        fill()
    globals()[side](buffer, fill)


def measure(*arguments: Any) -> dict[str, float]:
    command = [sys.executable, os.path.abspath(__file__), json.dumps(arguments)]
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for _ in ("save", "load"):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
            figures |= json.loads(done.stdout)
    return figures


def main() -> None:
    print("| buffer | figure | `Run` | pickle | pickle's over ours | its range |")
    print("| --- " * 6 + "|")
    for title, *work in ROWS:
        pairs = [
            (measure("with_run", *work), measure("with_pickle", *work)) for _ in range(REPEATS)
        ]
        for name, unit in COLUMNS.items():
            medians = (
                statistics.median(one[name] for one in side) for side in zip(*pairs, strict=True)
            )
            cells = " | ".join(f"{value:.{3 if value < 100 else 4}g} {unit}" for value in medians)
            ratios = sorted(peer[name] / ours[name] for ours, peer in pairs)
            spread = f"{statistics.median(ratios):.2f} | {ratios[0]:.2f} to {ratios[-1]:.2f}"
            print(f"| {title} | {name} | {cells} | {spread} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        script(*json.loads(sys.argv[1]))
    else:
        main()
