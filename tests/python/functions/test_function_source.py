"""The source that travels with a function."""

import pickle
import subprocess
import sys
import textwrap
from importlib.util import MAGIC_NUMBER

import pytest

import achar

SAVE = "\nimport achar\nopen('saved.bin', 'wb').write(achar.pickle.dumps(obj))\n"

# Another magic number sends a load down the way that another Python takes.
LOAD_AS_FOREIGN = """
import importlib.util, pickle
magic = importlib.util.MAGIC_NUMBER
obj = pickle.loads(open("saved.bin", "rb").read().replace(magic, b"\\0\\0\\r\\n"))
"""


@pytest.fixture
def recompiled(run_script):
    def go(source, check):
        run_script(textwrap.dedent(source) + SAVE, name="saver.py")
        run_script(LOAD_AS_FOREIGN + textwrap.dedent(check), name="loader.py")

    return go


def test_tracebacks_and_inspect_show_the_source_through_two_saves(travel):
    travel(
        """
        def make(k):
            def divide(x):
                return k / x
            return divide

        obj = make
        """,
        """
        import achar, inspect, linecache, pickle, traceback
        assert inspect.getsource(obj).startswith("def make(k):\\n    def divide(x):\\n")
        linecache.clearcache()
        divide = pickle.loads(achar.pickle.dumps(obj(6)))
        lines = inspect.getsource(divide).splitlines()
        assert lines == ["    def divide(x):", "        return k / x"]
        try:
            divide(0)
        except ZeroDivisionError:
            report = traceback.format_exc()
        assert "saver.py" in report and "line 4, in divide" in report and "k / x" in report
        """,
    )


def test_no_more_of_the_file_is_stored(run_script, tmp_path):
    source = """
        TOKEN = "secret above"
        pair = "sécret left", lambda x=1: x + 1, lambda x="secret default": x + 1  # secret right
        obj = pair[1]
        """
    run_script(textwrap.dedent(source) + SAVE)
    stream = (tmp_path / "saved.bin").read_bytes()
    assert b"lambda x=1: x + 1" in stream
    assert b"cret" not in stream


def test_every_kind_of_function_is_rebuilt_from_source(recompiled):
    recompiled(
        """
        from __future__ import annotations
        import functools, math

        first, second = lambda: 1, lambda: 2

        def doubled(function):
            @functools.wraps(function)
            def wrapper(*args): return 2 * function(*args)
            return wrapper

        @doubled
        def root(x: Undefined):
            def inner(y: AlsoUndefined): return math.sqrt(y)
            return inner(x)

        class Base:
            def size(self): return 1

        class Child(Base):
            __hidden = 10
            def size(self):
                class Local: pass
                return super().size() + (lambda: self.__hidden)(), Local.__qualname__

        def counter(start):
            def step():
                nonlocal start
                start += 1
                text = '''
        unindented'''
                return start, text
            return step

        obj = first, second, root, Child(), counter(5), (lambda x:
            x +
            1)
        """,
        """
        first, second, root, child, step, long = obj
        assert (first(), second(), root(9), step(), long(1)) == (1, 2, 6, (6, "\\nunindented"), 2)
        assert child.size() == (11, "Child.size.<locals>.Local")
        """,
    )


def test_notebook_cells(recompiled):
    recompiled(
        """
        import ast, linecache
        cell = "import math\\n%s\\n" % "def area(r): return math.floor(math.pi * r * r)"
        linecache.cache["<cell 1>"] = len(cell), None, cell.splitlines(True), "<cell 1>"
        for statement in ast.parse(cell).body:
            exec(compile(ast.Module([statement], []), "<cell 1>", "exec"))
        obj = area
        """,
        "assert obj(2) == 12",
    )


def test_a_command_line_has_source(run_script, tmp_path):
    subprocess.run([sys.executable, "-c", "obj = lambda: 4" + SAVE, "x"], cwd=tmp_path, check=True)
    run_script(LOAD_AS_FOREIGN + "assert obj() == 4")


@pytest.mark.parametrize("where", ["script", "module"])
@pytest.mark.parametrize(
    ("old", "new", "is_stored"),
    [
        ("x * k", "x + k", False),
        ("k=2", "k=3", False),
        ("import functools", "import functools\\n\\n# Moved down.", True),
    ],
)
def test_edited_source_is_not_stored(
    run_script, write_module, tmp_path, where, old, new, is_stored
):
    definition = "import functools\ndef scale(x, k=2): return x * k\n"
    write_module("module.py", definition)
    opening = {
        "script": definition,
        "module": "import achar, module\nachar.pickle.register_pickle_by_value(module)\n"
        "from module import scale\n",
    }[where]
    edit = f"text = open('{where}.py').read().replace('{old}', '{new}', 1)\n"
    run_script(f"{opening}{edit}open('{where}.py', 'w').write(text)\nobj = scale{SAVE}")
    stream = (tmp_path / "saved.bin").read_bytes()
    assert (b"def scale" in stream) == is_stored
    assert pickle.loads(stream)(5) == 10


def test_an_edited_decorator_is_not_stored(run_script, tmp_path):
    source = """
        import functools

        @functools.lru_cache(maxsize=8)
        def edited(x): return x

        @functools.lru_cache(maxsize=4)
        def kept(x): return x

        text = open(__file__).read().replace("maxsize=8", "maxsize=9", 1)
        open(__file__, "w").write(text)
        obj = edited, kept
        """
    run_script(textwrap.dedent(source) + SAVE)
    stream = (tmp_path / "saved.bin").read_bytes()
    assert b"def kept" in stream
    assert b"def edited" not in stream


def test_foreign_bytecode_without_source_is_refused():
    namespace = {}
    exec("def generated(): return 1", namespace)
    stream = achar.pickle.dumps(namespace["generated"])
    assert pickle.loads(stream)() == 1
    version = r"Load it with Python {}\.{}".format(*sys.version_info)
    with pytest.raises(achar.LoadError, match=f"function generated .*{version}"):
        pickle.loads(stream.replace(MAGIC_NUMBER, b"\0\0\r\n"))
