"""The lines in which `why_different` says where two objects part."""

import collections
import dataclasses
import datetime
import functools

import numpy as np
import pytest

from achar import why_different

Point = collections.namedtuple("Point", "x y")
SHARED = []


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@dataclasses.dataclass(slots=True)
class Settings:
    rate: float


def defined(source):
    namespace = {"__name__": "experiment", "np": np}
    exec(source, namespace)
    return namespace["obj"]


def contrast(path, first, second):
    return f"{path}: {first} in the first, {second} in the second"


@pytest.mark.parametrize(
    ("first", "second", "lines"),
    [
        ({"a": [1, {2, 3}]}, {"a": [1, {3, 2}]}, []),
        (1, 1.0, [contrast("obj", 1, 1.0)]),
        ({"a": [1, "x"]}, {"a": [1, "y"]}, [contrast("obj['a'][1]", "'x'", "'y'")]),
        ([1], (1,), [contrast("obj", "a list", "(1,)")]),
        ([1], [1, 2], [contrast("obj", "length 1", 2)]),
        ({1: 0}, {2: 0}, ["obj[1]: only in the first", "obj[2]: only in the second"]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, ["obj: the keys are in another order"]),
        ({"a", "b"}, {"b"}, ["obj: 'a' is only in the first"]),
        ([SHARED, SHARED], [[], []], ["obj[1]: the same object as obj[0] only in the first"]),
        (Box(a=Box(b=1)), Box(a=Box(b=2)), [contrast("obj.a.b", 1, 2)]),
        (Box(), Box(a=1), ["obj.a: only in the second"]),
        (Settings(0.1), Settings(0.2), [contrast("obj.rate", 0.1, 0.2)]),
        ([Point(1, 2)], [Point(1, 3)], [contrast("obj[0].y", 2, 3)]),
        ([1j], [2j], [contrast("obj[0]", "1j", "2j")]),
        (
            Box(day=datetime.date(2020, 1, 1)),
            Box(day=datetime.date(2020, 1, 2)),
            [contrast("obj.day", "datetime.date(2020, 1, 1)", "datetime.date(2020, 1, 2)")],
        ),
        (
            Box(),
            Settings(1),
            [contrast("obj", "an instance of the class Box", "an instance of the class Settings")],
        ),
        ("a" * 99 + "b", "a" * 99 + "c", [contrast("obj", "from position 99, 'b'", "'c'")]),
        (Box(w=np.eye(3)), Box(w=np.ones((3, 3))), ["obj.w: 6 of 9 values differ"]),
        (np.zeros(2), np.zeros(3), [contrast("obj", "shape (2,)", "(3,)")]),
        (np.zeros(2), np.zeros(2, "int64"), [contrast("obj", "dtype float64", "int64")]),
        (min, max, [contrast("obj", "min", "max")]),
        (
            functools.partial(int, base=2),
            functools.partial(int, base=8),
            [contrast("obj.keywords.base", 2, 8)],
        ),
    ],
)
def test_data(first, second, lines):
    assert why_different(first, second) == lines


def test_members_of_a_set_are_paired_by_their_looks():
    first, second = ({Box(n=n) for n in (*range(9), last)} for last in (10, 11))
    (line,) = why_different(first, second)
    assert line.startswith("obj.<members>[")
    assert line.endswith(contrast("].n", 10, 11))


SOURCE = """
table = np.zeros(640)
def helper(x):
    return x + 1
class Model:
    width = 3
    def run(self):
        return helper(table)
model = Model()
def make(scale):
    return lambda row, pad=0: model.run() * scale
obj = make(2)
"""


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("make(2)", "make(3)", contrast("obj.<closure>.scale", 2, 3)),
        ("pad=0", "pad=1", contrast("obj.__defaults__[0]", 0, 1)),
        ("width = 3", "width = 4", contrast("obj.<globals>.model.<class>.width", 3, 4)),
        (
            "width = 3",
            "width = 3; more = 0",
            "obj.<globals>.model.<class>.more: only in the second",
        ),
        (
            "x + 1",
            "x - 1",
            "obj.<globals>.model.<class>.run.<globals>.helper.<code>: "
            "the code or the docstring differs",
        ),
        (
            "(640)",
            "(640); table[:3] = 1",
            "obj.<globals>.model.<class>.run.<globals>.table: 3 of 640 values differ",
        ),
    ],
)
def test_code(old, new, line):
    assert why_different(defined(SOURCE), defined(SOURCE.replace(old, new))) == [line]


def test_depth_is_no_limit():
    first, second = 1, 2
    for _ in range(5000):
        first, second = [first], [second]
    (line,) = why_different(first, second)
    assert "<4953 more steps>" in line
