"""Resumes the run in `saved`. With STOP in the environment, it ends in the middle of an epoch."""

import enum
import os
import random
import weakref

import numpy as np

import achar


class Phase(enum.Enum):
    WARM = 1
    COOL = 2


class Tally:
    def __init__(self, total):
        self.total = total

    def add(self, amount):
        self.total += amount


def adder(amount):
    return lambda value: value + amount


random.seed(0)
generator, table = np.random.default_rng(0), np.arange(12).reshape(4, 3)
records, weights = [[index] for index in range(3000)], np.zeros(3, int)
letters, history = "abcdefghijklmnopqrstuvwxyz", []
log = open("log.txt", "a")  # noqa: SIM115

run = achar.Run("saved", every_steps=4, keep=1, background=False)
stream = run.stream(letters)
for epoch in run.loop(range(3)):
    order = [*random.sample(range(4), 4), 0]
    for index, number in run.loop(enumerate(order)):
        if (epoch, index) == (1, 1):
            row, record, phase, tally = table[number], records[number], Phase.COOL, Tally(number)
            add, link, shift = tally.add, weakref.ref(tally), adder(number)
            own, late, tiny = random.Random(number), run.stream(letters), {}
            tiny.update((count, np.full(2, count)) for count in range(2100))
            drawn, legacy = np.random.default_rng(number), np.random.RandomState(number)
            pool, frozen = set(range(0, 900, 7)), frozenset([8, 0, 16])
            pool -= set(range(800))
            with open(os.devnull) as file:
                file.read()
        if (epoch, index) > (1, 0):
            add(shift(own.randrange(9)) + int(drawn.integers(9)) + legacy.randint(9))
            weights += row + record[0] + phase.value + link().total + tiny[2099][0]
            history.append(next(late))
        weights += generator.integers(9, size=3)
        print(epoch, next(stream), random.randrange(99), file=log, flush=True)
        if (epoch, index) == (1, 4) and "STOP" in os.environ:
            os._exit(0)
print(weights, history, file.closed, np.shares_memory(row, table), record is records[record[0]])
print(pool, frozen)
