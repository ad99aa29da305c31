"""A script's variables are saved in one process and bound in another."""

import textwrap

import numpy as np
import pytest

import achar

CODE = """
import dataclasses, enum, functools, xml.dom.minidom
import numpy as np
from math import *
from os.path import join as joined

scale, _private, calls = 2, "kept", 0
MISSING = object()
unused = np.zeros(1000)
grid = np.arange(6.0).reshape(2, 3)
row, holder = grid[1], {"grid": grid, "log": [1]}
log = holder["log"]

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Point:
    x: float
    made = 0
    def __post_init__(self): Point.made += 1
    def scaled(self): return times(self.x)

def times(x, default=MISSING):
    global calls
    calls += 1
    assert default is MISSING
    return np.float64(x * scale)

@functools.lru_cache
def tag(): return xml.dom.minidom.parseString("<a/>").firstChild.tagName

point, colour, everything = Point(3), Colour.RED, globals()
"""


@pytest.fixture
def run(run_script):
    def run(*sources, **options):
        source = "\n".join(["import achar", *map(textwrap.dedent, sources)])
        return run_script(source, **options).strip()

    return run


@pytest.fixture
def saved(run):
    run(CODE, "assert achar.save_session('s.npz') == {}")


def test_variables_come_back_with_what_they_share(run, saved, tmp_path, command):
    run("""
        names = achar.load_session("s.npz", trust=True)
        assert {"np", "sqrt", "_private", "Point", "grid"} <= set(names), names
        assert holder["grid"] is grid and log is holder["log"] and np.shares_memory(row, grid)
        assert (_private, sqrt(4), joined("a", "b"), tag()) == ("kept", 2, "a/b", "a")
        assert isinstance(point, Point) and point == Point(3) and colour is Colour.RED
        assert everything is globals() and Point.made == 2
        scale = 10
        assert point.scaled() == 30 and calls == 1
        assert achar.save_session("again.npz") == {}
    """)
    run("""
        achar.load_session("again.npz", trust=True)
        assert point.scaled() == 30 and calls == 2 and xml.dom.minidom
    """)
    assert np.load(tmp_path / "s.npz")["grid"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert {"grid", "row", "unused"} <= set(command("ls", "s.npz").stdout.split())
    copy = achar.load(tmp_path / "s.npz", trust=True)
    assert copy["point"].scaled() == 6 and "np" not in copy


def test_names_bind_a_few_and_what_their_code_lacks(run, saved, tmp_path):
    data = (tmp_path / "s.npz").read_bytes()
    at = data.index(bytes(8000))
    (tmp_path / "s.npz").write_bytes(data[: at + 4000] + b"x" + data[at + 4001 :])
    run("""
        import pytest
        with pytest.raises(achar.CorruptError):
            achar.load_session("s.npz", trust=True)
        with pytest.raises(achar.LoadError, match="no variable 'gird'"):
            achar.load_session("s.npz", names=["row", "gird"])
        assert not {"np", "row"} & set(globals())

        few = ["log", "holder", "row"]
        assert achar.load_session("s.npz", names=few) == few
        assert log is holder["log"] and not {"np", "grid", "Point"} & set(globals())
        row[0] = 9
        assert holder["grid"][1, 0] == 9

        scale = 5
        assert achar.load_session("s.npz", names="point", trust=True) == ["point"]
        assert point.scaled() == 15 and isinstance(point, Point) and "unused" not in globals()
        assert achar.load_session("s.npz", names=[]) == []
    """)


def test_names_keep_cycles_and_shared_dicts(run, write_module):
    write_module(
        "shapes.py",
        """
        class Node:
            def __init__(self, key): self.key, self.near = key, set()
            def __hash__(self): return hash(self.key)
        class Loud:
            def __new__(cls): print("made"); return object.__new__(cls)
        """,
    )
    run("""
        from shapes import Loud, Node
        a, b, c, d, e = map(Node, "abcde")
        a.near.add(b), b.near.add(a)
        twin, other = Node(0), Node(0)
        twin.__dict__, other.__dict__ = c.__dict__, e.__dict__
        loud = Loud()
        achar.save_session("s.npz")
    """)
    printed = run("""
        achar.load_session("s.npz", names=["b", "twin", "c", "d"], trust=["shapes.Node"])
        (a,) = b.near
        assert b in a.near and twin.__dict__ is c.__dict__ and d.key == "d"
    """)
    assert printed == ""


def test_a_notebook_that_has_run_some_cells(run, saved):
    run(
        CODE.replace("x * scale", "x * scale + 1"),
        """
        mine, own = Point(1), Point
        for _ in range(2):
            scale, Point.made = 7, 50
            achar.load_session("s.npz", trust=True)
            assert Point is own and isinstance(point, Point) and Point.made == 1
            assert mine.scaled() == 2
        Point.made = 50
        achar.load_session("s.npz", names=["point"], trust=True)
        assert type(point) is own and Point.made == 50
        """,
    )


def test_an_edited_class_is_replaced_unless_the_current_one_is_asked_for(run, saved):
    edited = CODE.replace("return times(self.x)", "return -1")
    run(
        edited,
        """
        mine = Point(1)
        achar.load_session("s.npz", trust=True, code="current")
        assert type(point) is type(mine) is Point and point.scaled() == -1
        achar.load_session("s.npz", trust=True)
        assert (point.scaled(), mine.scaled(), type(point)) == (6, -1, Point)
        """,
    )


def test_going_back_in_the_same_process(run):
    run(
        CODE,
        """
        achar.save_session("s.npz")
        later, own, grid[0, 0] = Point(5), Point, 9
        achar.load_session("s.npz", trust=True)
        assert Point is own and Point.made == 1 and grid[0, 0] == 0 and later.scaled() == 10
        assert colour is Colour.RED is Colour(1)
        """,
    )


def test_instances_of_a_class_that_was_defined_again(run):
    run("""
        class Model:
            def value(self): return 1 + bias
        bias, first = 0, Model()
        class Model:
            def value(self): return 2 + bias
        second = Model()
        class Model:
            def value(self): return 2 + bias
        third = Model()
        achar.save_session("s.npz")
    """)
    run("""
        for _ in range(2):
            achar.load_session("s.npz", trust=True)
            bias = 10
            assert [each.value() for each in (first, second, third)] == [11, 12, 12]
            assert [isinstance(each, Model) for each in (first, second, third)] == [0, 0, 1]
    """)


def test_loading_code_sees_the_globals_that_it_names(run):
    run("""
        thing = None
        import json
        class Thing:
            def __getstate__(self): return "[1]"
            def __setstate__(self, text): self.items = json.loads(text) + extra
        thing, extra = Thing(), [2]
        achar.save_session("s.npz")
    """)
    for names in (None, ["thing"]):
        run(f"achar.load_session('s.npz', trust=True, names={names}); assert thing.items == [1, 2]")


def test_a_placeholder_stands_for_each_part_that_cannot_be_saved(run):
    run("""
        import socket, sqlite3, types
        def query(): return connection, jobs
        def closure(batches):
            return lambda wants: batches if wants else "fine"
        class Broken:
            def __reduce__(self): return list, (), None, (1 / 0 for _ in "a")
        connection, server = sqlite3.connect(":memory:"), socket.socket()
        jobs = {"a": [1, types.SimpleNamespace(log=open("log", "w"), n=2)], "b": server}
        ask, odd, send = closure(i for i in "ab"), [Broken(), 3], server.send
        many = [(i for i in "a") for _ in range(5000)]
        lost = achar.save_session("s.npz")
        assert lost.keys() - {f"many[{i}]" for i in range(5000)} == {
            *("connection", "server", "jobs['a'][1].log", "jobs['b']"),
            *("ask.<closure>.batches", "odd[0]", "send.<args>[0]"),
        } and len(lost) == 5007, list(lost)[:10]
        assert "socket" in lost["jobs['b']"] and "ZeroDivisionError" in lost["odd[0]"]
    """)
    run("""
        import pytest
        connection = "opened again"
        assert "connection" not in achar.load_session("s.npz", trust=True)
        assert query() == ("opened again", jobs) and jobs["b"] is server
        assert (jobs["a"][1].n, ask(False), odd[1]) == (2, "fine", 3)
        assert {type(each) for each in (*many, server, odd[0], ask(True))} == {achar.Placeholder}
        with pytest.raises(achar.LoadError, match="file object .'log'"):
            jobs["a"][1].log.write("text")
        assert "socket" in achar.save_session("s.npz")["server"]
    """)


def test_what_cannot_be_rebuilt_is_reported_and_the_rest_loads(run, write_module, tmp_path):
    write_module("gone.py", "class Base: pass\ndef helper(): pass")
    run("""
        import gone
        from gone import helper
        class Child(gone.Base): pass
        class Fussy:
            def __setstate__(self, state): raise ValueError("not today")
        def uses(): return helper
        base, child, fussy = gone.Base(), Child(), Fussy()
        base.size = fussy.size = 3
        mixed, plain = {"base": gone.Base(), "n": 1}, [1, 2]
        achar.save_session("s.npz")
    """)
    (tmp_path / "gone.py").rename(tmp_path / "moved.py")
    run("""
        import pytest
        with pytest.raises(achar.LoadError, match="not today"):
            achar.load_session("s.npz", trust=True, missing="error")
        assert not {"plain", "Fussy", "gone", "helper"} & set(globals())
        with pytest.warns(UserWarning) as caught:
            names = achar.load_session("s.npz", trust=True)
        paths = {line.split(":")[0].strip() for line in str(caught[0].message).splitlines()[1:-1]}
        assert paths == {"gone", "helper", "Child", "base", "child", "fussy", "mixed['base']"}
        assert names == ["achar", "Fussy", "uses", "mixed", "plain"], names
        assert (plain, mixed["n"], base.state, fussy.state) == ([1, 2], 1, {"size": 3}, {"size": 3})
        achar.load_session("s.npz", names=["plain"])
        few = ["gone", "helper", "child"]
        achar.load_session("s.npz", names=few, trust=True, rename={"gone": "moved"})
        assert isinstance(child, gone.Base) and helper is gone.helper
    """)


def test_data_and_harmless_imports_need_no_trust(run):
    run("""
        import datetime as dt, numpy as np, socket, xml.dom.minidom
        from achar import save_session
        from statistics import mean
        data = {"day": dt.date(2000, 1, 2), "values": np.arange(3), "socket": socket.socket()}
        save_session("s.npz")
    """)
    run("""
        import pytest
        mean = max
        with pytest.raises(achar.UntrustedError, match=r"trust=\\['statistics.mean'\\]"):
            achar.load_session("s.npz")
        del mean
        achar.load_session("s.npz")
        assert mean(data["values"].tolist()) == 1 and xml.dom.minidom
        assert dt.date(2000, 1, 2) == data["day"]
    """)


def test_a_refusal_changes_nothing(run, write_module):
    write_module("noisy.py", "print('imported')")
    run("""
        import noisy
        count = 1
        achar.save_session("import.npz")
        def code(): pass
        achar.save_session("code.npz", exclude=["noisy"])
    """)
    printed = run("""
        import pytest
        count = 0
        for file, advice in ("import.npz", r"trust=\\['noisy'\\]"), ("code.npz", "trust=True"):
            with pytest.raises(achar.UntrustedError, match=advice):
                achar.load_session(file)
            assert count == 0 and not {"noisy", "code"} & set(globals())
        print("refused")
        achar.load_session("import.npz", trust=["noisy"])
    """)
    assert printed.split() == ["refused", "imported"]


def test_excluded_variables_stay_out_although_code_names_them(run, tmp_path):
    run("""
        import types
        tmp_text, notes, kept = "bulky " + "text", types.SimpleNamespace(a="private " + "note"), 1
        def read(): return tmp_text, notes.a
        achar.save_session("s.npz", exclude=["tmp_*", "notes"], compress=False, metadata={"n": 1})
    """)
    stored = (tmp_path / "s.npz").read_bytes()
    assert b"bulky text" not in stored and b"private note" not in stored
    run("""
        assert achar.load_session("s.npz", trust=True) == ["achar", "types", "kept", "read"]
        tmp_text, notes = "new", types.SimpleNamespace(a=1)
        assert read() == ("new", 1)
    """)


def test_credentials_stay_out(run, tmp_path):
    token, key = "hf_" + "Ab1" * 12, "made-up-0123456789"
    source = f"""
        import os
        headers = {{"auth": "Key " + os.environ["MY_API_KEY"]}}
        token, config = "{token}", {{"db": "postgres://me:hunter2x@db.example/x", "size": 1}}
        def login(): return "{token}"
        print(*achar.save_session("s.npz"))
    """
    assert run(source, env={"MY_API_KEY": key}).split() == ["token", "config['db']", "login"]
    stored = (tmp_path / "s.npz").read_bytes()
    assert not any(secret.encode() in stored for secret in (token, key, "hunter2x"))
    source = "achar.load_session('s.npz', trust=True); print(headers['auth'], config['size'])"
    assert run(source, env={"MY_API_KEY": "another"}) == "Key another 1"


def test_ipythons_own_names_and_history_stay_out(run, tmp_path):
    shell = """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in cells: shell.run_cell(cell, store_history=True).raise_error()
    """
    cells = [
        "import achar; _mine = 1; ip = get_ipython()",
        "'an old ' + 'result'",
        "!true",
        "def timed():\n    %time x = 1\n    return _mine, len(In)",
        "assert achar.save_session('s.npz') == {}",
    ]
    run(f"cells = {cells}", shell, env={"IPYTHONDIR": str(tmp_path)})
    assert b"an old" not in (tmp_path / "s.npz").read_bytes()
    cells = [
        "import achar; names = achar.load_session('s.npz', trust=True)",
        "assert names == ['achar', '_mine', 'ip', 'timed'], names",
        "assert ip is get_ipython() and timed() == (1, 4)",
    ]
    run(f"cells = {cells}", shell, env={"IPYTHONDIR": str(tmp_path)})


def test_a_helper_module_saves_the_scripts_variables(run, write_module):
    write_module("keeper.py", "import achar\nown = 1\ndef keep(): achar.save_session('s.npz')")
    run("import keeper; value = 5; keeper.keep()")
    assert run("print(*achar.load_session('s.npz', trust=True))") == "achar keeper value"


def test_saving_the_main_module_is_refused(run):
    run("""
        import os, pytest, sys
        with pytest.raises(achar.SaveError, match="save_session"):
            achar.save(sys.modules["__main__"], "s.npz")
        assert not os.path.exists("s.npz")
        achar.save({"module": sys.modules["__main__"]}, "s.npz")
        assert achar.load("s.npz", trust=True)["module"] is sys.modules["__main__"]
    """)


def test_bad_arguments(tmp_path):
    file = tmp_path / "s.npz"
    with pytest.raises(ValueError, match="only whole variables"):
        achar.save_session(file, exclude=["trainer.log"])
    with pytest.raises(TypeError, match="as strings"):
        achar.save_session(file, exclude=[np.ones(2)])
    achar.save({"x": 1}, file)
    with pytest.raises(achar.LoadError, match="use achar.load"):
        achar.load_session(file)


@pytest.mark.parametrize(
    "variables, imports",
    [
        (["__builtins__"], {}),
        (["absent"], {}),
        ([1], {}),
        (["x"], {"x": ["json"]}),
        (["x"], {"x": ["json", "", ["elsewhere"]]}),
    ],
)
def test_a_malformed_list_of_variables(tmp_path, variables, imports):
    from achar._save.api import prepare

    manifest = {"session": {"variables": variables, "imports": imports}}
    prepare({"__builtins__": {}}, manifest=manifest).write(tmp_path / "s.npz")
    with pytest.raises(achar.CorruptError):
        achar.load_session(tmp_path / "s.npz")


def test_names_bind_the_globals_inside_queries_and_formulas(run):
    run("""
        import math
        limit, offset, message = 4, 1, "unrelated"
        def result(): return eval("math.sqrt(limit)"), "a > @offset"
        def greet(): return "a message for you"
        achar.save_session("s.npz")
    """)
    run("""
        achar.load_session("s.npz", names=["result", "greet"], trust=True)
        assert result()[0] == 2 and offset == 1 and "message" not in globals()
    """)


SETTINGS = """
import sqlite3
CONFIG, STORE = {"rate": 1}, {"db": sqlite3.connect(":memory:")}
def rate(): return CONFIG["rate"]
"""


def test_a_value_imported_from_the_users_module_stays_shared_with_it(run, write_module):
    write_module("settings.py", SETTINGS)
    run("""
        from settings import CONFIG as config, STORE, rate
        config["rate"] = 2
        assert list(achar.save_session("s.npz")) == ["STORE['db']"]
    """)
    run("""
        import settings
        achar.load_session("s.npz", names=["config"])
        assert (config["rate"], settings.rate()) == (2, 1)
        achar.load_session("s.npz", trust=True)
        assert config is settings.CONFIG and rate() == 2
        assert settings.STORE["db"].execute("select 1").fetchone() == (1,)
    """)
    write_module("settings.py", SETTINGS.replace("1", "30"))
    run("achar.load_session('s.npz', trust=True); assert (config['rate'], rate()) == (2, 30)")


def test_a_librarys_own_object_is_imported_again(run):
    run("""
        from sys import modules, path
        from math import pi
        search, argv = path, ["mine"]
        assert achar.save_session("s.npz") == {}
    """)
    run("""
        import sys
        achar.load_session("s.npz")
        assert search is path is sys.path and modules is sys.modules
        assert argv == ["mine"] and 3 < pi < 4
    """)
