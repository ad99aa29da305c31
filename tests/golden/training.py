"""Resumes from the folder given, or starts afresh and saves a checkpoint there.

A golden checkpoint holds digests of this code, so only its comments and layout may change.
"""

import dataclasses
import enum
import functools
import sys

import achar

UNSET = object()


class Phase(enum.Enum):
    WARM = 1
    COOL = 2


@dataclasses.dataclass
class Config:
    rate: float = 0.5
    tags: list[str] = dataclasses.field(default_factory=lambda: ["base"])


class Model:
    WIDTH = 4
    NAMES = {"kinds": ["a", frozenset({1, 2})], "phase": Phase.WARM}
    steps = 0

    def __init__(self):
        self.weight = 8.0

    def step(self, rate, *, floor=0.0):
        Model.steps += 1
        self.weight = max(self.weight - rate * gradient(self.weight), floor)

    @property
    def label(self):
        return f"{self.weight:.1f} of {self.WIDTH}"


def gradient(weight, power=1):
    try:
        return sum(part**power for part in (weight,) if part not in {-1, -2})
    except OverflowError:
        return 0.0


@functools.lru_cache
def warmup(step):
    return min(step, 3)


def decay(factor):
    def schedule(step):
        return factor**step

    return schedule


double = lambda x: x * 2


def start():
    model, config = Model(), Config()
    model.step(config.rate)
    named = gradient, warmup, double, Phase.COOL, UNSET
    unnamed = decay(0.5), lambda loss: loss + 100
    return model, config, named, unnamed


store = achar.Checkpoints(sys.argv[1])
if resumed := store.resume(trust=True, code="auto"):
    (model, config, named, (schedule, penalty)), step = resumed
    assert type(model) is Model and type(config) is Config
    assert named == (gradient, warmup, double, Phase.COOL, UNSET)
    model.step(config.rate)
    print(step, model.label, config, schedule(2), penalty(1))
else:
    store.save(start(), 1, compress=True)
