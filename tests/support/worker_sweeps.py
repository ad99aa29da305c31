"""Source for scripts that change themselves at random, and compare each task with a local call."""

import textwrap

PRELUDE = '''
import dataclasses, enum, random, sys
import numpy as np
import achar

RATE, TABLE = 1, {"shift": 0}


class Split(enum.Enum):
    TRAIN, TEST = 1, 2


@dataclasses.dataclass
class Sample:
    split: Split
    rate: int = dataclasses.field(default_factory=lambda: RATE)


class Base:
    depth = 1

    def base(self):
        return self.depth, TABLE["shift"]


class Model(Base):
    width, seen, weights = 1, [], np.zeros(3)

    def read(self):
        data = self.width, list(self.seen), self.weights.sum(), getattr(self, "extra", None)
        return RATE, helper(), self.base(), Sample(Split.TEST).rate, data


def helper():
    return 0


def read(model, sample):
    is_ours = type(model) is Model, sample == Sample(Split.TRAIN, 0)
    return Report((model.read(), is_ours, RATE))


def read_unnamed(model, sample):
    return Report(model.read())


def write(model, sample, value):
    global RATE
    RATE = Model.width = Base.depth = Model.extra = value
    Model.seen.append(value), Model.weights.fill(value), TABLE.update(shift=value)
    return read(model, sample)


@dataclasses.dataclass
class Report:
    values: tuple


def locally(task, *arguments):
    """Make the call here, and undo what it does to the script."""
    global RATE
    rate, table, seen, weights = RATE, dict(TABLE), list(Model.seen), Model.weights.copy()
    width, depth, extra = Model.width, Base.depth, vars(Model).get("extra")
    try:
        return task(*arguments)
    finally:
        RATE, Model.width, Base.depth, Model.extra = rate, width, depth, extra
        Model.seen[:], Model.weights[:], TABLE["shift"] = seen, weights, table["shift"]
        if extra is None:
            del Model.extra


CHANGES = [
    "RATE = {}",
    "TABLE['shift'] = {}",
    "Model.width = {}",
    "Base.depth = {}",
    "Model.seen.append({})",
    "Model.weights += {}",
    "Model.extra = {}",
    "Model.extra = {}; del Model.extra",
    "def helper(): return RATE + {}",
    "Base.base = lambda self: (self.depth, TABLE['shift'], {})",
]


def sweep(submit, seed, steps=40, kept=None):
    """`submit(task, *arguments)` returns a function that waits for the result.

    `kept` stands for a `Model` that the workers hold.
    """
    chance, waiting = random.Random(seed), []
    for step in range(steps):
        for change in chance.sample(CHANGES, chance.randrange(3)):
            exec(change.format(chance.randrange(1, 99)), globals())
        task, *rest = chance.choice([(read,), (read_unnamed,), (write, 100 + step)])
        arguments = Model(), Sample(Split.TRAIN, 0), *rest
        expected = locally(task, *arguments)
        if kept is not None and task is not read_unnamed and chance.random() < 0.5:
            arguments = kept, *arguments[1:]
        waiting.append((submit(task, *arguments), expected))
        while waiting and (chance.random() < 0.3 or step == steps - 1):
            result, expected = waiting.pop(0)
            assert (found := result()) == expected, (seed, step, found, expected)
    assert Model.read.__globals__ is globals()
'''


def script(body, definitions=""):
    """A script that runs `body` only in the process that was started first."""
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return f"{PRELUDE}\n{textwrap.dedent(definitions)}\nif __name__ == '__main__':\n{body}"
