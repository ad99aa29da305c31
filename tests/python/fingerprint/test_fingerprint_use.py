"""What using an object leaves in it does not count, unless it could change a result."""

import dataclasses
import os
import random
import sys
import time
from functools import cached_property

import numpy as np
import pandas as pd
import pydantic
import pytest

from achar import fingerprint, why_different
from achar._state.digests import digest_of

SCALE = {"by": 2}
CALLS = []
RNG = random.Random(0)


class Series:
    def __init__(self, values):
        self.values = values

    @cached_property
    def total(self):
        return sum(self.values) * SCALE["by"]

    @cached_property
    def shares(self):
        return {"owner": self, "shares": np.array([one / self.total for one in self.values])}


@dataclasses.dataclass(frozen=True)
class Frozen:
    values: list

    @cached_property
    def total(self):
        return Series(self.values).total


class Model(pydantic.BaseModel):
    values: list

    @cached_property
    def total(self):
        return sum(self.values)


@pytest.mark.parametrize("cls", [Series, Frozen, Model])
def test_a_cached_property_counts_only_once_it_is_out_of_date(cls):
    used = cls(values=[1, 2])
    assert used.total
    assert why_different(used, cls(values=[1, 2])) == []
    used.values.append(3)
    assert fingerprint(used) != fingerprint(cls(values=[1, 2, 3]))


def test_a_resume_still_sees_that_one_was_filled():
    used = Series([1])
    assert used.total
    assert digest_of(used) != digest_of(Series([1]))


def test_properties_that_use_each_other():
    used = Series([1, 2])
    assert used.shares["owner"] is used
    assert fingerprint(used) == fingerprint(Series([1, 2]))
    assert list(vars(used)) == ["values", "total", "shares"]
    used.shares["shares"][0] = 9
    assert why_different(used, Series([1, 2])) == ["obj.shares: only in the first"]


@pytest.mark.parametrize("value", [7, 6.0, None])
def test_an_assigned_one_counts_and_what_follows_from_it_does_not(value):
    assigned = Series([1, 2])
    assigned.total = value
    before = fingerprint(assigned)
    assert before != fingerprint(Series([1, 2]))
    if value:
        assert assigned.shares
        assert fingerprint(assigned) == before


def test_one_filled_before_a_global_changed_counts(monkeypatch):
    used = Series([1])
    assert used.total == 2
    monkeypatch.setitem(SCALE, "by", 3)
    assert fingerprint(used) != fingerprint(Series([1]))


def test_of_two_that_follow_from_each_other_one_counts():
    class Length:
        metres = cached_property(lambda self: self.centimetres // 100)
        centimetres = cached_property(lambda self: self.metres * 100)

    def length(metres):
        made = Length()
        made.metres = metres
        assert made.centimetres
        return made

    assert fingerprint(length(1)) != fingerprint(length(2))


def logged(self):
    return CALLS.append(1)


def counted(self):
    type(self).count += 1


@pytest.mark.parametrize(
    "compute",
    [
        logged,
        counted,
        lambda self: self.log.append(1),
        lambda self: self.rng.random() * 0,
        lambda self: RNG.random() * 0,
        lambda self: random.random() * 0,
        lambda self: np.random.rand() * 0,
        lambda self: np.add(self.array, 1, out=self.array).size,
        lambda self: self.path.write_text(self.path.read_text() + "."),
    ],
)
def test_a_fingerprint_changes_nothing(compute, tmp_path):
    def everything():
        generators = used.rng.getstate(), RNG.getstate(), random.getstate(), np.random.get_state()
        return repr((generators, CALLS, used.count, vars(used), used.path.read_text()))

    used = type("Used", (), {"value": cached_property(compute), "count": 0})()
    used.log, used.rng, used.array, used.path = [], random.Random(0), np.zeros(1), tmp_path / "log"
    used.path.touch()

    used.value  # noqa: B018
    before = everything()
    assert fingerprint(used) == fingerprint(used)
    assert everything() == before
    assert sys.getprofile() is None


@pytest.mark.parametrize(
    "compute", [lambda self: self.path.read_text(), lambda self: os.environ.get("PATH")]
)
def test_what_was_read_from_outside_counts(compute, tmp_path):
    used = type("Used", (), {"value": cached_property(compute)})()
    used.path = tmp_path / "text"
    used.path.write_text("first")
    before = fingerprint(used)
    assert used.value
    assert fingerprint(used) != before


def test_no_copy_is_made_that_would_clean_up_after_the_original(tmp_path):
    class Scratch:
        def __del__(self):
            self.path.unlink(missing_ok=True)

    used = Series([1])
    used.scratch = Scratch()
    used.scratch.path = tmp_path / "scratch"
    used.scratch.path.touch()
    assert used.total and fingerprint(used)
    assert used.scratch.path.exists()


def test_a_slow_one_is_computed_again_only_after_a_change(capsys):
    class Slow(Series):
        @cached_property
        def total(self):
            print("computed")
            time.sleep(0.02)
            return sum(self.values)

    used = Slow([1])
    assert used.total
    assert {fingerprint(used) for _ in range(3)} == {fingerprint(Slow([1]))}
    assert capsys.readouterr().out.count("computed") == 2
    used.values[0] = 2
    assert fingerprint(used) != fingerprint(Slow([2]))


FACTORY = """
__version__ = "1"

def create(name, **members):
    globals()[name] = type(name, (), members)
"""
MADE = """
import sys
sys.path.insert(0, "site-packages")
import achar, maker.factory
from maker import factory

def inside():
    from maker.factory import Fit
    return Fit.weight

for weight in (1, 1, -1):
    factory.create("Fit", weight=weight)
    ways = factory.Fit, factory.Fit(), lambda: maker.factory.Fit.weight, inside, [factory]
    print(*map(achar.fingerprint, ways))
"""


def test_a_class_that_a_library_makes_counts_by_its_contents(run_script, write_module):
    write_module("site-packages/maker/__init__.py", "__version__ = '1'")
    write_module("site-packages/maker/factory.py", FACTORY)
    first, again, other = (line.split() for line in run_script(MADE).splitlines())
    assert first == again
    assert set(first).isdisjoint(other)


MAGIC = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in ("OFFSET = 1", "unrelated = 2", "OFFSET = 3"):
    shell.run_cell(cell).raise_error()
    shell.run_cell('''
import achar
get_ipython().register_magic_function(lambda line: int(line) + OFFSET, magic_name="shifted")
def work(x):
    !true
    y = %shifted 1
    return x + y
before = achar.fingerprint(work)
assert work(0) == 1 + OFFSET
assert achar.fingerprint(work) == before
print(before)
''').raise_error()
"""


def test_a_function_with_magics_follows_the_users_own(run_script, tmp_path):
    first, again, other = run_script(MAGIC, env={"IPYTHONDIR": str(tmp_path)}).split()
    assert first == again != other


CAPTURED = """
import importlib.util, pkgutil
pkgutil.find_loader = importlib.util.find_spec  # sacred calls this, which Python 3.14 has removed.
import achar, sacred
from sacred.observers import FileStorageObserver

ex = sacred.Experiment("e", save_git_info=False)
ex.observers.append(FileStorageObserver("runs"))
ex.add_config(lr=1, epochs=1, net={"width": 1})

@ex.capture
def rate(lr, _log): return lr
@ex.capture(prefix="net")
def width(width): return width
@ex.capture
def everything(_config): return _config["epochs"]
@ex.capture
def draw(_rnd): return _rnd.random()
@ex.capture
def report(_run): _run.log_scalar("loss", 1)
def note(): ex.info["note"] = 1

@ex.main
def main():
    for function in (draw, report, note):
        before = achar.fingerprint(function)
        function()
        assert achar.fingerprint(function) != before
    return [achar.fingerprint(function) for function in (rate, width, everything)]

def changed(**updates):
    keys = ex.run(config_updates={"seed": 1, **updates}, options={"--loglevel": "ERROR"}).result
    return [now != then for now, then in zip(keys, base)]

base = ex.run(config_updates={"seed": 1}).result
assert changed() == [False, False, False]
assert changed(seed=2) == changed(epochs=2) == [False, False, True]
assert changed(lr=2) == [True, False, True]
assert changed(net={"width": 2}) == [False, True, True]
print(*base)
"""


def test_a_captured_function_counts_with_what_sacred_passes_it(run_script):
    assert run_script(CAPTURED) == run_script(CAPTURED)


def test_a_grouping_of_pandas_counts_by_what_it_would_give():
    def grouped(last):
        return pd.DataFrame({"key": ["a", "b", "a"], "x": [1, 2, last]}).groupby("key")

    used = grouped(3)
    assert used.sum().x.tolist() == [4, 2] and len(used.groups) == len(list(used))
    assert why_different(used, grouped(3)) == []
    used.obj.loc[2, "x"] = 4
    is_same = used.sum().equals(grouped(4).sum())
    assert (fingerprint(used) == fingerprint(grouped(4))) == is_same


def test_past_the_limit_properties_count_without_being_run():
    many = [Series([number]) for number in range(1001)]
    assert all(one.total >= 0 for one in many)
    fresh = [Series([number]) for number in range(1001)]
    assert why_different(many, fresh) == ["obj[1000].total: only in the first"]
