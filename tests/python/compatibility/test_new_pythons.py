"""What the newest Python has added, and what a save does on one that is newer still."""

import dataclasses
import io
import sys

import numpy as np
import pytest
from scripts import Script

import achar
from achar._save.api import NEWEST_TESTED_PYTHON

needs_3_15 = pytest.mark.skipif(sys.version_info < (3, 15), reason="new in Python 3.15")

LAZY = """
lazy import xml.dom.minidom
lazy from fractions import Fraction

def obj():
    return Fraction(1, 3), xml.dom.minidom.parseString("<tag/>").documentElement.tagName
"""


@needs_3_15
def test_a_function_with_lazy_imports(travel):
    assert travel(LAZY, "print(*obj())") == "1/3 tag\n"


@needs_3_15
def test_a_lazy_import_has_one_fingerprint_before_and_after_its_use(run_script, write_module):
    write_module("helpers.py", "lazy import colorsys\nRATE = 2\nUNUSED = []")
    script = """
lazy import helpers
import achar

def work():
    return obj(), helpers.RATE, helpers.colorsys.ONE_THIRD

before = achar.fingerprint(work)
work(), helpers.UNUSED.append(1)
assert achar.fingerprint(work) == before
helpers.RATE = 3
print(achar.fingerprint(work) == before)
"""
    assert run_script(LAZY + script) == "False\n"


@needs_3_15
def test_a_frozendict_is_data():
    frozen = eval("frozendict")
    achar.save(frozen(weight=np.arange(3), inner=frozen(rate=0.5)), file := io.BytesIO())
    loaded = achar.load(io.BytesIO(file.getvalue()))
    assert type(loaded) is frozen and loaded["inner"] == frozen(rate=0.5)
    assert np.load(io.BytesIO(file.getvalue()))["weight"].tolist() == [0, 1, 2]


@needs_3_15
def test_a_sentinel_keeps_its_identity(travel, run_script):
    source = "UNSET = sentinel('UNSET')\ndef obj(value=UNSET): return value is UNSET, value\n"
    assert travel(source, "print(*obj())") == "True UNSET\n"
    run_script(f"import achar\n{source}achar.save([UNSET], 'unset.npz')")
    check = "print(achar.load('unset.npz', trust=True)[0] is UNSET)"
    assert run_script(f"import achar\n{source}{check}") == "True\n"


@needs_3_15
def test_a_run_with_the_new_kinds_of_variable(tmp_path):
    source = """
lazy from fractions import Fraction
lazy import colorsys
UNSET = sentinel("UNSET")
logs = frozendict(train=[], test=[])
train, best, history = logs["train"], UNSET, []
run = achar.Run("saved", every_steps=2)
for i in run.loop(range(21)):
    logs["train"].append(Fraction(i, 3))
    best = UNSET if best is not UNSET else colorsys.rgb_to_yiq(i, 0, 0)
    history.append(frozendict(step=i, best=best))
    tick()
print(train, history, [each["best"] is UNSET for each in history])
"""
    Script(tmp_path, source).check()


def test_a_dataclass_names_nothing_private_that_an_older_python_lacks():
    @dataclasses.dataclass
    class Config:
        rate: float = 0.5

    saved = achar.pickle.dumps(Config())
    assert b"_auto_docstring" not in saved and b"_AutoDocstring" not in saved


def test_this_python_counts_as_tested():
    assert sys.version_info[:2] <= NEWEST_TESTED_PYTHON


def test_on_an_untested_python_code_is_proven_to_load(run_script):
    printed = run_script(
        """
        import os, achar, achar._save.api
        achar._save.api.NEWEST_TESTED_PYTHON = 3, 0
        table = open(os.devnull)

        class Sound:
            def read(self): return table.read()

        achar.save(Sound(), "sound.npz", external={"table": table})

        class Unloadable:
            part = type("Part", (), {"__reduce__": lambda self: (int, ("no number",))})()

        try:
            achar.save(Unloadable(), "lost.npz")
        except achar.SaveError as error:
            print(error)
        assert os.path.exists("sound.npz") and not os.path.exists("lost.npz")
        """
    )
    assert "could not load the code" in printed and "no number" in printed
