"""A cached call gives what the plain function would, and still hits when nothing has changed."""

import argparse
import contextvars
import decimal
import glob
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.preprocessing import StandardScaler

import achar
from achar._fingerprint.expressions import names_in

pytestmark = pytest.mark.usefixtures("folder")


def check(function, change, *args):
    """The call is a hit until `change`, and gives the plain function's result throughout."""
    cached = achar.cache("results")(function)
    first = cached(*args)
    assert (cached.explain(*args), cached(*args)) == ([], first)
    change()
    assert cached(*args) == function(*args) != first
    assert cached.explain(*args) == []


def writing(name, text):
    def write():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)

    return write


def in_a_thread(name):
    with ThreadPoolExecutor() as pool:
        return pool.submit(Path(f"{name}.txt").read_text).result()


READERS = {
    "open": lambda name: Path(f"{name}.txt").read_text(),
    "numpy": lambda name: np.loadtxt(name + ".txt").item(),
    "pandas": lambda name: pd.read_csv(f"{name}.txt").columns[0],
    "a thread": in_a_thread,
    "a command": lambda name: subprocess.check_output(["cat", f"{name}.txt"]),
    "a shell": lambda name: subprocess.check_output(f"cat <{name}.txt|cat", shell=True),
    "a time": lambda name: os.path.getmtime(f"{name}.txt"),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_file_is_edited_keeping_its_size(reader):
    writing("a.txt", "1")()
    check(READERS[reader], writing("a.txt", "2"), "a")


def test_a_file_is_replaced_by_one_of_the_same_size_and_time():
    def replace():
        writing("b.txt", "2")()
        shutil.copystat("a.txt", "b.txt")
        shutil.copy2("b.txt", "a.txt")

    writing("a.txt", "1")()
    check(READERS["open"], replace, "a")


@pytest.mark.parametrize(
    "function",
    [
        lambda name: os.path.exists(f"{name}.txt"),
        lambda name: Path(f"{name}.txt").is_file(),
        lambda name: glob.glob(f"{name}*"),
        lambda name: [path.name for path in Path().glob(f"{name}*")],
    ],
)
def test_a_file_appears(function):
    check(function, writing("a.txt", ""), "a")


def test_a_database_changes():
    def run(statement):
        with closing(sqlite3.connect("rows")) as connection, connection:
            return connection.execute(statement).fetchall()

    run("create table numbers (n)")
    check(run, lambda: run("insert into numbers values (1)"), "select * from numbers")


@pytest.mark.parametrize(
    "given",
    [
        "data/a.txt",
        Path("data/a.txt"),
        "data",
        "data/*.txt",
        {"parts": [Path("data")]},
        {"data/a.txt": 0.5},
        "select * from 'data/a.txt'",
        [*map(str, range(3000)), "data/a.txt"],
    ],
    ids=lambda given: str(given)[:30],
)
def test_a_file_that_is_only_named_counts(given):
    writing("data/a.txt", "1")()
    cached = achar.cache("results")(lambda given: 0)
    cached(given)
    writing("data-notes.txt", "")()
    assert cached.explain(given) == []
    writing("data/a.txt", "2")()
    assert "data" in cached.explain(given)[0]


def test_what_only_looks_like_a_path_does_not_count():
    writing("data/a.txt", "1")()
    given = SimpleNamespace(data=Path("data/a.txt"), root=Path.cwd(), separators=["/", "."])
    cached = achar.cache("results")(lambda given: SimpleNamespace(data=1))
    cached(given)
    writing("data/b.txt", "")(), writing("log.txt", "")()
    assert cached.explain(given) == []


def test_output_does_not_count_unless_the_result_names_it():
    @achar.cache("results")
    def render(folder, number):
        os.makedirs(f"{folder}/deep", exist_ok=True)
        with open("log.txt", "a") as log, tempfile.TemporaryDirectory() as scratch:
            log.write("x")
            Path(scratch, "part").write_text(str(number))
            shutil.copy(Path(scratch, "part"), f"{folder}/{number}.txt")
        return f"{folder}/{number}.txt"

    for _ in range(2):
        assert [Path(render("out", number)).read_text() for number in (1, 2)] == ["1", "2"]
    assert Path("log.txt").read_text() == "xx"
    os.remove("out/1.txt")
    assert Path(render("out", 1)).read_text() == "1"


def appending():
    with open("a.txt", "a") as file:
        file.write("1")
    return Path("a.txt").read_text()


def incrementing():
    return Path("a.txt").write_text(Path("a.txt").read_text() + "1")


@pytest.mark.parametrize("function", [appending, incrementing])
def test_a_call_that_changes_its_own_input_runs_each_time(function):
    writing("a.txt", "")()
    cached = achar.cache("results")(function)
    assert len({cached() for _ in range(3)}) == 3


def test_what_an_lru_cache_has_read_counts_for_each_call_that_reuses_it(run_script, tmp_path):
    script = """
        import achar, functools, os

        @functools.cache
        def setting(name):
            return open(name + os.extsep + "txt").read() + os.getenv(name.upper() * 2)

        cached = achar.cache("results")(lambda x: setting("a"))
        print(cached(1), cached(2), cached.explain(2))
    """
    for text, value in ("1", "x"), ("2", "x"), ("2", "y"):
        (tmp_path / "a.txt").write_text(text)
        assert run_script(script, env={"AA": value}).split() == [text + value] * 2 + ["[]"]


@pytest.mark.parametrize(
    "function",
    [
        lambda n: f"data/part-{n:02}.txt",
        lambda n: f"select * from 'data/part-{str(n).zfill(2)}.txt' limit {n}",
        lambda n: "data/part-%02d.txt" % n,  # noqa: UP031
    ],
)
def test_a_path_that_is_built_and_never_seen_counts_as_a_pattern(function):
    writing("data/part-01.txt", "1")()
    cached = achar.cache("results")(function)
    cached(1)
    writing("data/notes.md", "")()
    assert cached.explain(1) == []
    writing("data/part-01.txt", "2")()
    assert cached.explain(1) != []


@pytest.mark.parametrize(
    ("function", "root"),
    [
        (lambda root, n: Path(f"data/{n}.txt").read_text(), None),
        (lambda root, n: Path(root, f"{n}.txt").read_text(), "data"),
    ],
)
def test_a_call_for_one_file_of_a_dataset_depends_on_no_other(function, root):
    for n in range(200):
        writing(f"data/{n}.txt", "1")()
    check(function, writing("data/0.txt", "2"), root, 0)
    writing("data/1.txt", "2")()
    assert achar.cache("results")(function).explain(root, 0) == []


def test_a_file_of_settings_names_another():
    writing("a.txt", "1")(), writing("job.json", '{"source": "a.txt"}')()
    cached = achar.cache("results")(lambda: Path("job.json").read_text())
    cached(), writing("a.txt", "2")()
    assert cached.explain() == ["the file 'a.txt' has changed"]


def test_the_sizes_in_a_listing_count():
    writing("a.txt", "1")()
    sizes = lambda: [entry.stat().st_size for entry in os.scandir() if entry.is_file()]
    check(sizes, writing("a.txt", "22"))


def test_a_named_output_is_written_again():
    export = achar.cache("results")(lambda text, path: Path(path).write_text(text))
    for text in "aba":
        export(text, "out.txt")
        assert (Path("out.txt").read_text(), export.explain(text, "out.txt")) == (text, [])


def test_the_command_line_counts(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["job.py"])
    check(lambda: argparse.ArgumentParser().parse_known_args()[1], lambda: sys.argv.append("-v"))


def test_code_that_no_fingerprint_leads_to_runs_each_time(run_script):
    script = """
        import achar, pandas as pd

        @pd.api.extensions.register_dataframe_accessor("own")
        class Own:
            def __init__(self, frame): self.factor = Child.factor

        class Base: pass
        class Child(Base): pass

        cache = achar.cache("results")
        by_accessor = cache(lambda: pd.DataFrame().own.factor)
        by_subclass = cache(lambda: Base.__subclasses__()[0].factor)
        for Child.factor in 1, 2:
            print(by_accessor(), by_subclass())
        upper = cache(lambda: pd.Series(["a"]).str.upper()[0])
        print(upper(), upper.explain())
    """
    assert run_script(script).split() == ["1", "1", "2", "2", "A", "[]"]


def test_an_attribute_of_a_frame_counts():
    frame = pd.DataFrame({"a": [1]})
    frame.name = "first"
    check(lambda: frame.name, lambda: setattr(frame, "name", "second"))


def test_a_result_keeps_the_identity_of_what_it_was_given():
    key, items = threading.Event(), [1]
    same, scores = achar.cache("results")(lambda x: x), achar.cache("results")(lambda x: {x: 1})
    assert [(same(items) is items, scores(key)[key]) for _ in range(2)] == [(True, 1)] * 2
    assert same.explain(items) == []


def test_a_caller_depends_on_what_a_hit_inside_it_read():
    inner = achar.cache("results")(READERS["open"])
    writing("a.txt", "1")()
    inner("a")
    check(lambda: inner("a") + "!", writing("a.txt", "2"))


def test_a_relative_path_follows_the_working_directory():
    writing("a.txt", "1")(), writing("other/a.txt", "2")()
    check(lambda: Path(os.path.abspath("a") + ".txt").read_text(), lambda: os.chdir("other"))


@pytest.mark.parametrize(
    "function",
    [
        lambda: os.getenv("SPLIT"),
        lambda: "SPLIT" in os.environ,
        lambda: os.path.expandvars("${" + "split".upper() + "}"),
        lambda: [name for name in os.environ if name.startswith("SPL")],
        lambda: os.environb.get(b"SPLIT"),
        lambda: subprocess.check_output("echo $SPLIT", shell=True),
    ],
)
def test_an_environment_variable_is_set(function, monkeypatch):
    check(function, lambda: monkeypatch.setenv("SPLIT", "test"))


def test_each_value_of_a_variable_keeps_its_result(monkeypatch, calls):
    cached = achar.cache("results")(lambda: print("called") or os.environ["SPLIT"])
    for at, split in enumerate(["train", "test", "dev"] * 2):
        monkeypatch.setenv("SPLIT", split)
        monkeypatch.setenv("UNREAD", str(at))
        assert cached() == split
    assert calls() == 3


def test_local_values_count():
    variable, local = contextvars.ContextVar("scale", default=1), threading.local()
    check(lambda: variable.get(), lambda: variable.set(2))
    check(lambda: getattr(local, "scale", 1), lambda: setattr(local, "scale", 2))


def scaled_type():
    return type(StandardScaler().fit_transform(np.eye(2))).__name__


@pytest.mark.parametrize(
    ("function", "setting"),
    [
        (lambda: decimal.Decimal(1) / 3, lambda: decimal.localcontext(prec=3)),
        (lambda: str(np.array([1 / 3])), lambda: np.printoptions(precision=2)),
        (lambda: repr(pd.Series([1 / 3])), lambda: pd.option_context("display.precision", 2)),
        (scaled_type, lambda: sklearn.config_context(transform_output="pandas")),
    ],
)
def test_the_settings_of_libraries_count(function, setting):
    cached = achar.cache("results")(function)
    first = cached()
    with setting():
        assert cached() == function() != first
    assert cached() == first


def test_print_options_count_only_for_text():
    cached = achar.cache("results")(lambda: np.ones(2))
    cached()
    with np.printoptions(precision=2), pd.option_context("display.precision", 2):
        assert cached.explain() == []


limit, total, history = 1, 0, []


@pytest.mark.parametrize(
    "function",
    [
        lambda frame, query: len(frame.query("a > @limit")),
        lambda frame, query: len(frame.query(query)),
        lambda frame, query: int(pd.eval("limit")),
        lambda frame, query, name="limit": len(frame.query(f"a > @{name}")),
    ],
)
def test_a_global_is_named_in_a_string(function, monkeypatch):
    frame = pd.DataFrame({"a": [1, 2, 3]})
    check(function, lambda: monkeypatch.setitem(globals(), "limit", 2), frame, "a > @limit")


def test_a_column_is_not_the_global_of_its_name(monkeypatch):
    before = achar.fingerprint(select := lambda frame: frame.query("limit > 1")["total"])
    monkeypatch.setitem(globals(), "limit", 2), monkeypatch.setitem(globals(), "total", 2)
    assert achar.fingerprint(select) == before


def test_a_call_that_sets_print_options_sets_them_each_time():
    cached = achar.cache("results")(lambda: pd.set_option("display.width", 55))
    for _ in range(2):
        with pd.option_context("display.width", 80):
            cached()
            assert pd.get_option("display.width") == 55


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("name == 'no such' and a > @low", {"name", "and", "a", "low", "no", "such"}),
        ("y ~ scale(x, k=step)", {"y", "scale", "x", "step"}),
        ("SELECT a\nFROM frame", {"SELECT", "a", "FROM", "frame"}),
        ("wc -l {path} $other", {"path", "other"}),
        ("np.log(x)", {"np", "x"}),
        ("label", set()),
        ("model.pt", set()),
        ("epoch=", set()),
        ("loading the model (slow) from disk", set()),
    ],
)
def test_which_words_may_be_variables(text, names):
    assert set(names_in(text)) == names


def test_a_simple_function_follows_each_binding(run_script):
    script = """
        import achar, math, random
        SCALE, SHIFTS = 1, (0, (0,))
        def helper(x, by=1, *, plus=0): return math.floor(x * SCALE * by + plus + SHIFTS[1][0])
        def plain(x): return helper(x) + globals_free(x)
        def globals_free(x): return len([x] * 2)
        cached = achar.cache("results")(plain)
        seen = [cached(1)]
        for change in [
            "SCALE = 2",
            "SHIFTS = (0, (5,))",
            "helper.__defaults__ = (3,)",
            "helper.__kwdefaults__['plus'] = 7",
            "globals_free.__code__ = (lambda x: len([x] * 9)).__code__",
            "len = lambda items: 100",
            "SHIFTS = (0, [50])",
            "SHIFTS[1][0] = 60",
            "SHIFTS = [0, [70]]",
            "SHIFTS[1][0] = 80",
            "SHIFTS = {1: [90]}",
            "SHIFTS = (0, (100,))",
            "del len",
        ]:
            exec(change)
            seen.append(cached(1))
            assert seen[-1] == plain(1) != seen[-2], change
    """
    run_script(script)


def adding_to_a_global(items):
    global total
    total += 1


@pytest.mark.parametrize(
    ("function", "path"),
    [
        (lambda items: items["a"].fill(1), "arguments['items']['a']"),
        (lambda items: history.append(1), "function.<globals>.history"),
        (adding_to_a_global, "function.<globals>.total"),
        (lambda items: items["generator"].random(), "arguments['items']['generator']"),
    ],
)
def test_a_call_that_changes_something_runs_each_time(function, path):
    def fresh():
        globals().update(total=0, history=[])
        return {"a": np.zeros(2), "generator": np.random.default_rng(0)}

    def state_after(call):
        call(items := fresh())
        return achar.fingerprint((items, total, history))

    cached = achar.cache("results")(function)
    assert state_after(cached) == state_after(cached) == state_after(function)
    assert f"since it changed {path}" in cached.explain(fresh())[0]


def seeding():
    np.random.seed(1)
    return np.random.rand()


def restoring():
    state, number = random.getstate(), random.random()
    random.setstate(state)
    return number


@pytest.mark.parametrize("function", [lambda: random.random(), seeding, restoring])
def test_a_call_that_uses_a_global_generator_runs_each_time(function):
    def numbers(call):
        random.seed(0), np.random.seed(0)
        return function(), call(), random.random(), call(), call(), np.random.rand()

    assert numbers(achar.cache("results")(function)) == numbers(function)


def test_what_an_import_does_is_not_the_calls_doing(run_script):
    script = """
        import achar

        @achar.cache("results")
        def tail(x):
            from scipy.stats import norm
            print("called")
            return float(norm.sf(x))

        print(tail(0), tail(0))
    """
    assert run_script(script).split() == ["called", "0.5", "0.5"]
    assert run_script(script, env={"SHLVL": "9"}).split() == ["0.5", "0.5"]


def test_nothing_stays_wrapped():
    def wrapped():
        return os.stat, os.fspath, random.seed, type(os.environ).__getitem__, len(os.supports_fd)

    before = wrapped()
    with pytest.raises(ZeroDivisionError):
        achar.cache("results")(lambda: 1 / 0)()
    assert wrapped() == before
