"""Times contestants side by side, and prints what came of it."""

import gc
import random
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

OURS = "achar"
ROUNDS = 9
NEAR_THE_LIMIT = 0.85

Contestants = Mapping[str, Callable[[], object]]


@dataclass
class Row:
    """Median seconds. Names that begin with `raw` are the bare system calls, not peers."""

    work: str
    target: float
    """The least ratio of the fastest peer's time to ours."""
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def peers(self) -> dict[str, float]:
        named = self.seconds.items()
        return {name: value for name, value in named if name != OURS and not name.startswith("raw")}

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.seconds[OURS]

    @property
    def share_of_limit(self) -> float | None:
        raw = [value for name, value in self.seconds.items() if name.startswith("raw")]
        return min(raw) / self.seconds[OURS] if raw else None

    @property
    def holds(self) -> bool:
        return self.ratio >= self.target or (self.share_of_limit or 0) >= NEAR_THE_LIMIT


def race(
    contestants: Contestants,
    before: Callable[[], object] = lambda: None,
    rounds: int = ROUNDS,
    rehearse: bool = False,
) -> dict[str, float]:
    """Runs each once in every round, so that a busy moment hits all alike.

    The order is shuffled, because each inherits the memory that the one before it freed.
    The first round only warms up. Neither `before` nor freeing a result is timed.
    """
    times: dict[str, list[float]] = {name: [] for name in contestants}
    order = random.Random(0)
    for _ in range(rounds + 1):
        for name in order.sample(list(contestants), len(contestants)):
            gc.collect()
            if rehearse:
                before()
                contestants[name]()
            before()
            start = time.perf_counter()
            result = contestants[name]()
            times[name].append(time.perf_counter() - start)
            del result
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def race_on_warm_memory(
    contestants: Contestants, before: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """For work on gigabytes. Each timed run follows an untimed one of the same contestant.

    A virtual machine may hand memory that has lain free back to its host, and then takes many times
    as long to touch it again. This way each contestant gets the memory that it has just freed.
    """
    return race(contestants, before, rounds=5, rehearse=True)


HEADER = """\
| work | achar, ms | peers, ms | ratio | target | of raw limit |
| --- | --- | --- | --- | --- | --- |"""


def table_line(row: Row) -> str:
    peers = ", ".join(f"{name} {_milliseconds(value)}" for name, value in row.peers.items())
    share = "" if row.share_of_limit is None else f"{row.share_of_limit:.0%}"
    target = f"{row.target:.2g}x" if row.target < 10 else f"{row.target:.0f}x"
    cells = row.work, _milliseconds(row.seconds[OURS]), peers, f"{row.ratio:.2f}x"
    return f"| {' | '.join(cells)} | {target}{'' if row.holds else ', **missed**'} | {share} |"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"
