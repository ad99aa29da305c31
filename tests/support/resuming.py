"""Positions taken in one process and sought in another, as a resumed run does."""

import textwrap

# Nothing is seeded: a position has to hold whatever its iterable drew from.
_DRIVER = """
import os, pickle, random, sys
import numpy as np
import achar
from achar import _positions
from achar._state import random_state
from achar._state.digests import digest_of

shared = []

def body():
    return random.random(), np.random.rand(), [each.random() for each in shared]

def capture():
    pass

def restore(state):
    pass

def stops(length):
    return range(length + 2)

{source}

def step(cursor):
    return digest_of([next(cursor, "end"), body()])

def start(make):
    _positions.watch()
    cursor = _positions.Cursor(make())
    cursor.share(shared)
    return cursor

def record(make):
    cursor, saved, steps = start(make), [], []
    while len(saved) <= cursor.count + 1:
        states = [each.bit_generator.state for each in shared]
        saved.append((cursor.position(), random_state.capture(), states, capture()))
        steps.append(step(cursor))
    return saved, steps

def check(name, make, saved, steps):
    for stop in stops(len(saved) - 2):
        position, generators, states, state = saved[stop]
        cursor = start(make)
        cursor.seek(position)
        restore(state)
        random_state.restore(generators)
        for each, state in zip(shared, states):
            each.bit_generator.state = state
        # A position that is taken after a seek has to serve as well as the first.
        if stop % 2:
            rest = [step(cursor)]
            again = cursor.position(), random_state.capture(), capture()
            states = [each.bit_generator.state for each in shared]
            cursor = start(make)
            cursor.seek(position), cursor.seek(again[0])
            restore(again[2])
            random_state.restore(again[1])
            for each, state in zip(shared, states):
                each.bit_generator.state = state
        else:
            rest = []
        rest += [step(cursor) for _ in steps[stop + len(rest):]]
        assert rest == steps[stop:], (name, stop, [a == b for a, b in zip(rest, steps[stop:])])

if __name__ == "__main__":
    if sys.argv[1] == "record":
        achar.save({{name: record(make) for name, make in CASES.items()}}, "positions.npz")
    else:
        for name, (saved, steps) in achar.load("positions.npz").items():
            print(name, file=sys.stderr)
            check(name, CASES[name], saved, steps)
"""


def check_resumes(run_script, source):
    """`source` defines `CASES`, whose values make iterables. It may define the driver's hooks."""
    script = _DRIVER.format(source=textwrap.dedent(source))
    run_script(script, "record")
    run_script(script, "check")
