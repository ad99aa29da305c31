"""Times contestants side by side, and prints what came of it."""

import gc
import pickle
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

OURS = "achar"
ROUNDS = 9
LARGE_ROUNDS = 5
NEAR_THE_LIMIT = 0.9

Contestants = Mapping[str, Callable[[], object]]


class Seconds(float):
    """The median of several runs, which it keeps."""

    runs: list[float]

    def __new__(cls, runs: Iterable[float]) -> Self:
        runs = list(runs)
        self = super().__new__(cls, statistics.median(runs))
        self.runs = runs
        return self


def runs_of(seconds: float) -> list[float]:
    return seconds.runs if isinstance(seconds, Seconds) else [seconds]


@dataclass
class Row:
    """Median seconds. Names that begin with `raw` are the bare system calls, not peers."""

    work: str
    target: float
    """The least ratio of the fastest peer's time to ours."""
    seconds: dict[str, float] = field(default_factory=dict)
    holds_at_limit: bool = True
    """Whether coming near the bare system calls also meets the target."""

    @property
    def peers(self) -> dict[str, float]:
        named = self.seconds.items()
        return {name: value for name, value in named if name != OURS and not name.startswith("raw")}

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.seconds[OURS]

    @property
    def ratios(self) -> list[float]:
        """The ratio to that same peer in each round."""
        rounds = zip(runs_of(min(self.peers.values())), runs_of(self.seconds[OURS]), strict=False)
        return [theirs / ours for theirs, ours in rounds]

    @property
    def share_of_limit(self) -> float | None:
        raw = [value for name, value in self.seconds.items() if name.startswith("raw")]
        return min(raw) / self.seconds[OURS] if raw else None

    @property
    def holds(self) -> bool:
        is_near = self.holds_at_limit and (self.share_of_limit or 0) >= NEAR_THE_LIMIT
        return self.ratio >= self.target or is_near


def in_rounds(names: Iterable[str], run: Callable[[str], float], rounds: int) -> dict[str, float]:
    """Calls `run` with each name once in every round, so that a busy moment hits all alike.

    The order is shuffled, because each inherits the memory that the one before it freed.
    """
    times: dict[str, list[float]] = {name: [] for name in names}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(times), len(times)):
            times[name].append(run(name))
    return {name: Seconds(runs) for name, runs in times.items()}


def timed(work: Callable[[], object]) -> float:
    """Freeing the result is not timed."""
    start = time.perf_counter()
    _result = work()
    return time.perf_counter() - start


def race(
    contestants: Contestants,
    before: Callable[[], object] = lambda: None,
    rounds: int = ROUNDS,
    rehearse: bool = False,
) -> dict[str, float]:
    """Times repeated calls in this process, after a round that warms up. `before` is not timed."""

    def run(name: str) -> float:
        gc.collect()
        if rehearse:
            before()
            contestants[name]()
        before()
        return timed(contestants[name])

    in_rounds(contestants, run, 1)
    return in_rounds(contestants, run, rounds)


def race_on_warm_memory(
    contestants: Contestants, before: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """For work on gigabytes. Each timed run follows an untimed one of the same contestant.

    A virtual machine may hand memory that has lain free back to its host, and then takes many times
    as long to touch it again. This way each contestant gets the memory that it has just freed.
    """
    return race(contestants, before, LARGE_ROUNDS, rehearse=True)


def first_calls(
    set_up: Callable[[], Contestants],
    names: Iterable[str],
    before: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """Times each as the only call of a new process, with nothing to warm up.

    `set_up` is pickled, and runs there untimed. Neither it nor its module may import achar.
    `before` runs here.
    """

    def run(name: str) -> float:
        before()
        job = pickle.dumps((set_up, name))
        return float(subprocess.check_output([sys.executable, __file__], input=job).split()[-1])

    return in_rounds(names, run, LARGE_ROUNDS)


def both_ways(
    work: str,
    target: float,
    set_up: Callable[[], Contestants],
    before: Callable[[], object] = lambda: None,
    holds_at_limit: bool = True,
) -> Iterator[Row]:
    """Yields a row for the first call of a new process, and one for repeated calls."""
    contestants = set_up()
    first = first_calls(set_up, contestants, before)
    yield Row(f"{work}: first call", target, first, holds_at_limit)
    yield Row(f"{work}: repeated", target, race(contestants, before, LARGE_ROUNDS), holds_at_limit)


def _first_call() -> None:
    set_up, name = pickle.load(sys.stdin.buffer)
    contestants = set_up()
    assert "achar" not in sys.modules, "importing achar is part of its first call"
    print(timed(contestants[name]))


HEADER = """\
| work | achar, ms (range) | peers, ms (range) | ratio (range) | target | of raw limit |
| --- | --- | --- | --- | --- | --- |"""


def table_line(row: Row) -> str:
    peers = ", ".join(f"{name} {_milliseconds(value)}" for name, value in row.peers.items())
    share = "" if row.share_of_limit is None else f"{row.share_of_limit:.0%}"
    target = f"{row.target:.2g}x" if row.target < 10 else f"{row.target:.0f}x"
    ratio = f"{row.ratio:.2f}x {_range(row.ratios, '.2f')}"
    cells = row.work, _milliseconds(row.seconds[OURS]), peers, ratio
    return f"| {' | '.join(cells)} | {target}{'' if row.holds else ', **missed**'} | {share} |"


def _milliseconds(seconds: float) -> str:
    style = ",.1f" if seconds < 0.1 else ",.0f"
    return f"{seconds * 1000:{style}} {_range([run * 1000 for run in runs_of(seconds)], style)}"


def _range(values: list[float], style: str) -> str:
    return f"({min(values):{style}} to {max(values):{style}})" if values[1:] else "(one run)"


if __name__ == "__main__":
    _first_call()
