"""Loops of every shape resume exactly, or are refused in the first run."""

# Scripts are easier to compare with one statement to a line.
# ruff: noqa: E501

import textwrap

import pytest
from scripts import Script

SET_UP = """
import itertools, random
from tqdm import tqdm
random.seed(0)
level = 0.0
run = achar.Run("saved", every_steps=3)
def step(*items):
    global level
    level = 0.9 * level + random.random() + sum(items)
    tick()
"""


def script_of(tmp_path, loops):
    return Script(tmp_path, SET_UP + textwrap.dedent(loops) + "print(level)\n")


SHAPES = {
    "one loop": """
        for i in run.loop(range(40)):
            step(i)
        """,
    "an import below the inner loop": """
        for a in run.loop(range(4)):
            for b in run.loop(range(10)):
                step(a, b)
            import json
        """,
    "three levels": """
        for a in run.loop(range(2)):
            level += random.random()
            for b in run.loop(range(4)):
                order = random.sample(range(9), 5)
                for c in run.loop(order):
                    step(a, b, c)
                level *= 0.5
        """,
    "two in a row": """
        for i in run.loop(range(11)):
            step(i)
        level, scale = level / 2, random.random()
        for epoch in run.loop(range(3)):
            for i in run.loop(range(9)):
                step(i * scale)
        """,
    "two in a row inside": """
        for epoch in run.loop(range(4)):
            for i in run.loop(range(7)):
                step(i)
            middle = level + random.random()
            for j in run.loop(range(5)):
                step(middle)
        """,
    "phases": """
        for epoch in run.loop(range(4)):
            for size in (7, 4):
                for i in run.loop(range(size)):
                    step(i)
        """,
    "a function called twice": """
        def train(count):
            total = 0
            for i in run.loop(range(count)):
                total += i
                step(total)
            return total
        level += train(9) + train(30)
        """,
    "break and continue": """
        for epoch in run.loop(itertools.count()):
            for i in run.loop(itertools.count()):
                if i % 3 == 1:
                    continue
                step(i)
                if i > 6 + epoch:
                    break
            if epoch == 4:
                break
        level += epoch + i
        """,
    "break with else": """
        for epoch in run.loop(range(9)):
            for i in run.loop(range(8)):
                step(i)
                if i == 5 and epoch % 2:
                    break
            else:
                level += 100
            if epoch == 5:
                break
        else:
            level += 1000
        """,
    "return": """
        def train():
            for i in run.loop(range(100)):
                step(i)
                if i == 13:
                    return i
        level += train()
        for i in run.loop(range(30)):
            step(i)
        """,
    "a caught exception": """
        for epoch in run.loop(range(5)):
            try:
                for i in run.loop(range(20)):
                    step(1 / (i - 8))
            except ZeroDivisionError:
                level += 1
        """,
    "episodes of any length": """
        for episode in run.loop(range(20)):
            for t in run.loop(range([1, 2, 0, 1, 12][episode % 5])):
                step(t)
        """,
    "progress bars": """
        for epoch in tqdm(run.loop(range(4)), disable=True):
            bar = tqdm(run.loop(enumerate("abcdefghi")), file=open("/dev/null", "w"))
            for i, letter in bar:
                step(i, ord(letter))
        """,
    "the items of a dict": """
        totals = {name: [0] for name in "abcde"}
        for name, total in run.loop(totals.items()):
            for i in run.loop(range(6)):
                total[0] += i
                step(ord(name), total[0])
        """,
    "a generator around the loop": """
        def counted(items):
            count = 0
            for item in items:
                count += 1
                yield count, item
        for epoch in run.loop(range(4)):
            for count, item in counted(run.loop(range(10))):
                step(count * item)
        """,
    "a generator that draws": """
        def batches():
            total = 0
            for _ in range(10):
                total += random.random()
                yield total
        for epoch in run.loop(range(4)):
            for batch in run.loop(batches()):
                step(batch)
        """,
    "a stream that is made again": """
        data = [3, 1, 4, 1, 5, 9, 2]
        items = run.stream(data)
        for i in run.loop(range(40)):
            try:
                item = next(items)
            except StopIteration:
                items = run.stream(data)
                item = next(items)
            step(item)
        """,
    "a stream across epochs": """
        items = run.stream(random.random() for _ in itertools.count())
        first = next(items)
        for epoch in run.loop(range(4)):
            step(next(items))
            for i in run.loop(range(9)):
                step(next(items), first)
        """,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_resumes_exactly(tmp_path, shape):
    script_of(tmp_path, SHAPES[shape]).check()


def test_a_kill_at_any_step(tmp_path):
    script = script_of(tmp_path, SHAPES["two in a row inside"].replace("range(4)", "range(2)"))
    expected = script.without_achar()
    for at in range(1, 25):
        script.folder = tmp_path / str(at)
        script.folder.mkdir()
        script.kill(at, env={"HASTY": "1"} if at % 4 == 0 else None)
        assert script.finish() == expected
        assert at % 4 == 0 or script.ticks <= 24 - at + 3


def test_an_unbroken_run_is_silent_and_unchanged(tmp_path):
    script = script_of(tmp_path, SHAPES["three levels"])
    assert script.without_achar() == script.finish()
    assert script.stderr == ""


def test_a_finished_run_skips_its_loops(tmp_path):
    for shape in ("two in a row", "break and continue"):
        script = script_of(tmp_path / shape, SHAPES[shape])
        script.folder.mkdir()
        assert script.finish() == script.finish()
        assert script.ticks == 0


@pytest.mark.parametrize(
    ("shape", "old", "new"),
    [
        ("one loop", "range(40)", "range(50)"),
        ("two in a row", "range(11)", "range(13)"),
        ("two in a row", "range(3)", "range(4)"),
    ],
)
def test_a_longer_range_carries_on(tmp_path, shape, old, new):
    script = script_of(tmp_path, SHAPES[shape])
    script.finish()
    script.edit(old, new)
    expected, total = script.without_achar(), script.ticks
    assert script.finish() == expected
    assert script.ticks <= total - 11


def test_a_later_break_carries_on(tmp_path):
    script = script_of(
        tmp_path,
        """
        LAST = 10
        for i in run.loop(itertools.count()):
            step(i)
            if i >= LAST:
                break
        """,
    )
    script.finish()
    script.edit("LAST = 10", "LAST = 20")
    assert script.without_achar() == script.finish()
    assert script.ticks == 12


def test_after_a_break_new_arguments_may_only_lengthen_the_run(tmp_path):
    script = script_of(
        tmp_path,
        """
        import sys
        rate, last = map(int, sys.argv[1:])
        for i in run.loop(itertools.count()):
            step(rate)
            if i >= last:
                break
        """,
    )
    result = script.finish("1", "10")
    for arguments in ("2", "10"), ("1", "7"):
        assert "had finished" in script.fail(*arguments) and script.stdout == ""
    assert script.finish("1", "10") == result
    assert script.finish("1", "20") == script.without_achar("1", "20")


def test_what_an_earlier_epoch_left_may_be_restored_as_another_type(tmp_path):
    script = script_of(
        tmp_path,
        """
        import gzip, numpy
        for epoch in run.loop(range(5)):
            for i in run.loop(range(7)):
                step(i)
            with open("best", "wb") as file, gzip.open("log.gz", "wt") as log:
                file.write(b"1234")
            held = [file, numpy.memmap("best", mode="r")]
            scratch = numpy.memmap("scratch", mode="w+", shape=3)
        print(held[0].closed, held[1].tolist())
        """,
    )
    script.check()


def test_a_writable_map_that_outlives_its_step_is_refused(tmp_path):
    script = script_of(
        tmp_path,
        """
        import numpy
        for i in run.loop(range(9)):
            if not i:
                results = numpy.memmap("results", mode="w+", shape=9)
            results[i] = i
        """,
    )
    assert "results: this memmap was opened inside the loop" in script.fail()


@pytest.mark.parametrize("manager", ["nullcontext()", "suppress(KeyError)"])
def test_a_with_block_binds_its_variable_unless_it_suppresses_errors(tmp_path, manager):
    script = script_of(
        tmp_path,
        f"""
        import contextlib
        for i in run.loop(range(30)):
            with contextlib.{manager}:
                outputs = (x for x in [i, i])
            step(next(outputs))
        """,
    )
    if manager == "nullcontext()":
        script.check()
    else:
        assert "outputs: the place of this generator" in script.fail()


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("for i, x in enumerate(run.loop(range(9))): step()", "run.loop(enumerate(...))"),
        ("for i, x in zip(range(9), run.loop(range(9))): step()", "run.loop(zip(...))"),
        ("for i, x in enumerate(tqdm(run.loop(range(9)))): step()", "run.loop(enumerate(...))"),
        ("[step() for x in run.loop(range(9))]", "only a for statement"),
        ("sum(step() or 1 for x in run.loop(range(9)))", "only a for statement"),
        ("next(iter(run.loop(range(9))))", "run.stream"),
    ],
)
def test_a_form_that_cannot_resume_is_refused(tmp_path, statement, advice):
    script = script_of(tmp_path, statement + "\n")
    error = script.fail()
    assert "train.py:13" in error and advice in error
    assert script.ticks == 0


@pytest.mark.parametrize("outer", ["for epoch in range(3):", "while level < 1e9:"])
def test_an_unwrapped_outer_loop_is_named(tmp_path, outer):
    script = script_of(tmp_path, f"{outer}\n    for i in run.loop(range(4)):\n        step()\n")
    error = script.fail()
    assert "around the loop at train.py:13" in error


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("for i in run.loop(range(11))", "for i in run.loop(range(11)): level += 1\nfor i in run.loop(range(11))"),
        ("for i in run.loop(range(11))", "for i in range(11)"),
        ("for i in run.loop(range(9))", "for i in range(9)"),
    ],
)  # fmt: skip
def test_edited_loops_are_refused(tmp_path, old, new):
    script = script_of(tmp_path, SHAPES["two in a row"])
    script.kill(26)
    script.edit(old, new)
    assert "Undo the edit" in script.fail()


def test_an_edited_body_and_a_further_loop_take_effect(tmp_path):
    script = script_of(tmp_path, SHAPES["one loop"])
    script.kill(20)
    script.edit("step(i)", "step(i if i < 20 else abs(-2 * i))")
    script.kill(10)
    script.edit("print(level)", "for j in run.loop(range(3)): step(j)\nprint(level)")
    assert script.without_achar() == script.finish()


def test_short_iterations_are_saved_only_between(tmp_path):
    script = Script(
        tmp_path,
        """
        run = achar.Run("saved", every_steps=10, keep=None)
        for episode in run.loop(range(8)):
            for t in run.loop(range(4)):
                pass
        print(run.step, run.checkpoints.steps(), len(run.loop("abc")))
        """,
    )
    assert script.finish() == "32 [0, 12, 20, 32] 3\n"


def test_an_iterable_whose_length_is_not_implemented(tmp_path):
    loops = """
        class Items:
            def __iter__(self): return iter(range(4))
            def __len__(self): raise NotImplementedError
        for i in run.loop(Items()):
            step(i)
        """
    script = script_of(tmp_path, loops)
    script.finish()
    assert script.ticks == 4
