"""Fingerprints of code: every edit that can change a result moves them, and nothing else does."""

import importlib
import io
import sys
import textwrap
import types

import pytest

import achar
from achar import fingerprint


@pytest.fixture
def digest_of(tmp_path, monkeypatch):
    """The fingerprint of a script's `obj`, with these files in a new folder on the path."""
    folders = (tmp_path / str(n) for n in range(1000))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def digest(script, files=None, *, within="project"):
        folder = next(folders) / within
        for name, text in (files or {}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(text))
        namespace = {"__name__": "__main__"}
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            try:
                exec(compile(textwrap.dedent(script), str(folder / "run.py"), "exec"), namespace)
                found = fingerprint(namespace["obj"])
                assert fingerprint(namespace["obj"]) == found
                return found
            finally:
                for name in [name for name in sys.modules if name.startswith(("tools", "kit"))]:
                    del sys.modules[name]
                importlib.invalidate_caches()

    return digest


SCRIPT = '''
import abc, dataclasses, enum, functools, re, typing
LIMIT = 3
UNUSED = 1
WEIGHTS = [11]
T = typing.TypeVar("T")

class Side(enum.Enum):
    LEFT = "l"

    def __init__(self, letter):
        self.weight = WEIGHTS.pop()

class Pair(typing.NamedTuple):
    low: int = 4

@dataclasses.dataclass(frozen=False)
class Settings:
    side: Side = Side.LEFT
    stop: frozenset = frozenset({"a", "an", "the"})
    pair: Pair = Pair()

class Meta(abc.ABCMeta):
    def describe(cls):
        return "meta"

class Base(typing.Generic[T], metaclass=Meta):
    """A base."""
    joiner = " "

    @property
    def width(self):
        return 5

    @staticmethod
    def trim(text):
        return text.strip()

class Step(Base[int]):
    __slots__ = ("count",)

    def run(self, text: list[int] | None):
        return super().trim(text)[:LIMIT]

@functools.lru_cache(maxsize=8)
def stem(word):
    return word.lower()

@functools.singledispatch
def show(value):
    return "any"

@show.register
def _(value: int):
    return "int"

def make(scale):
    def transform(row, pad=6, *, fill="."):
        """Transforms."""
        words = [stem(word) * scale for word in row if word in {"x", "y", "z"}]
        return words, step.run, show, Settings
    transform.version = 7
    return transform

step = Step()
step.count = 9
obj = functools.partial(make(2), re.compile("a+"))
'''


@pytest.mark.parametrize(
    "edit",
    [
        "LIMIT = 3 -> LIMIT = 4",
        '"l" -> "left"',
        "[11] -> [12]",
        "int = 4 -> int = 5",
        "frozen=False -> frozen=True",
        '"the" -> "those"',
        '"meta" -> "other"',
        "A base. -> The base.",
        '" " -> "_"',
        "return 5 -> return 6",
        "strip -> lstrip",
        "lower -> upper",
        '"int" -> "whole"',
        "pad=6 -> pad=7",
        '"." -> "-"',
        "Transforms. -> Changes.",
        "* scale -> + scale",
        '"z" -> "w"',
        "version = 7 -> version = 8",
        "count = 9 -> count = 0",
        "make(2) -> make(2.0)",
        "a+ -> a*",
    ],
)
def test_an_edit_moves_it(digest_of, edit):
    assert digest_of(SCRIPT.replace(*edit.split(" -> "))) != digest_of(SCRIPT)


def test_lines_comments_and_use_do_not(digest_of):
    moved = "\n\n" + SCRIPT.replace(":\n", ":  # a comment\n\n").replace("UNUSED = 1", "UNUSED = 2")
    used = """
import copy
for _ in range(100):
    obj.func("xy"), step.run("text"), show(1), show("a"), isinstance(1, Base)
copy.copy(step), repr(Settings()), Side("l"), Step.__annotations__, stem.__wrapped__.__dict__
"""
    assert digest_of(SCRIPT) == digest_of(moved) == digest_of(SCRIPT + used)


def test_every_process_agrees_and_so_does_a_loaded_copy(run_script):
    show = "\nimport achar\nprint(achar.fingerprint(obj))\n"
    first = run_script(SCRIPT + show + "achar.save(obj, 'f.npz')", env={"PYTHONHASHSEED": "1"})
    assert run_script(SCRIPT + show, name="other.py", env={"PYTHONHASHSEED": "2"}) == first
    assert run_script("obj = __import__('achar').load('f.npz', trust=True)" + show) == first


def test_a_copy_loaded_beside_the_original_agrees(run_script):
    check = """
import achar
both = obj, step, lambda: LIMIT
achar.save(both, "f.npz")
print(achar.why_different(both, achar.load("f.npz", trust=True)))
"""
    assert run_script(SCRIPT.replace("step.run, ", "") + check) == "[]\n"


TOOLS = """
import os
STARTED_BY = os.urandom(8)
LOG = (line for line in ())
SCALE = 2

def inner(x):
    return x * SCALE

def helper(x):
    return inner(x) + 1

class Helper:
    def __call__(self, x):
        return helper(x)

instance = Helper()

def unrelated():
    return 0
"""
PACKAGE = {
    "tools.py": TOOLS,
    "kit/__init__.py": "",
    "kit/deep/tools.py": TOOLS,
    "kit/front.py": "def call(x):\n    from .deep import tools\n    return tools.helper(x)",
}


def edited(files, old, new):
    return {name: text.replace(old, new) for name, text in files.items()}


@pytest.mark.parametrize(
    "script",
    [
        "from tools import helper as obj",
        "from tools import instance as obj",
        "from tools import Helper\nclass obj(Helper): pass",
        "from tools import helper\nobj = lambda x: helper(x)",
        "import tools\nobj = lambda x: [tools.helper(y) for y in x]",
        "import tools\nobj = (lambda module: lambda x: module.Helper()(x))(tools)",
        "import kit.deep.tools\nobj = lambda x: kit.deep.tools.helper(x)",
        "def obj(x):\n    import tools\n    return tools.helper(x)",
        "def obj(x):\n    import tools as t; return (lambda: t.helper(x))",
        "def obj(x):\n    from tools import inner, helper\n    return helper(x)",
        "def obj(x):\n    import kit.deep.tools\n    return kit.deep.tools.helper(x)",
        "def obj(x):\n    import kit.deep.tools as t\n    return t.helper(x)",
        "import achar, tools\nobj = achar.wrap(tools.helper)",
        "import functools, tools\nobj = tools.helper = functools.cache(tools.helper)",
        "from kit.front import call as obj",
    ],
)
def test_helpers_in_the_users_modules_count_and_their_neighbours_do_not(digest_of, script):
    base = digest_of(script, PACKAGE)
    assert digest_of(script, edited(PACKAGE, "return 0", "return 1")) == base
    assert digest_of(script, edited(PACKAGE, "x * SCALE", "x + SCALE")) != base
    assert digest_of(script, edited(PACKAGE, "SCALE = 2", "SCALE = 3")) != base


@pytest.mark.parametrize(
    "script",
    [
        "import tools as obj",
        "import tools\nobj = lambda name: getattr(tools, name)",
        "import tools\nobj = lambda name: tools.__dict__[name]",
        "import tools\nobj = lambda x: (tools if x else x).helper(tools.LAZY)",
        "def obj(name):\n    import tools\n    return name, tools",
        "import importlib\nobj = lambda: importlib.import_module('tools').helper",
        "from tools import helper\nobj = lambda name: globals()[name]",
        "from tools import helper\nobj = lambda text: eval(text)",
        "from tools import helper\nobj = lambda name: obj.__globals__[name]",
        "import sys\nfrom tools import helper\nobj = lambda n: getattr(sys.modules[__name__], n)",
        "from tools import helper\nobj = lambda name: getattr(__import__(__name__), name)",
        "import sys, tools\nobj = lambda: sys.modules['tools'].helper",
        "import tools\nobj = tools.ONLY",
        "import tools\nobj = tools.patched",
    ],
)
def test_what_may_be_reached_in_other_ways_counts(digest_of, script, monkeypatch):
    monkeypatch.setattr(textwrap, "shorten", textwrap.shorten)
    tools = """
        import functools, textwrap
        def helper(x=0):
            return x + 1

        @functools.wraps(textwrap.fill, assigned=["__module__"], updated=[])
        def patched():
            return helper()
        del patched.__wrapped__
        patched.__qualname__, textwrap.shorten = "shorten", patched

        class Only:
            def __reduce__(self):
                return "ONLY"
        ONLY = Only()
        ONLY.action = helper
    """
    files = {"tools.py": tools}
    assert digest_of(script, files) == digest_of(script, files)
    assert digest_of(script, files) != digest_of(script, edited(files, "x + 1", "x + 2"))


def library(name="tools", *, record=True, origin=None):
    about = f"{name}-1.0.dist-info"
    files = {
        "tools/__init__.py": "def helper(x):\n    return x + 1\nclass Helper: pass",
        f"{about}/METADATA": f"Name: {name}\nVersion: 1.0\n",
    }
    if record:
        files[f"{about}/RECORD"] = "tools/__init__.py,sha256=abc,1\n"
    if origin:
        files[f"{about}/direct_url.json"] = origin
    return files


@pytest.mark.parametrize(
    "script",
    [
        "from tools import helper as obj",
        "import tools\nobj = tools.Helper()",
        "import tools\nobj = lambda x: tools.helper(x)",
        "def obj(x):\n    from tools import helper\n    return helper(x)",
    ],
)
@pytest.mark.parametrize(
    ("files", "within"),
    [
        (library(), "site-packages"),
        (library("other_name"), "target"),
        (library(record=False), "dist-packages"),
    ],
)
def test_a_library_counts_by_name_and_version(digest_of, script, files, within):
    base = digest_of(script, files, within=within)
    assert digest_of(script, edited(files, "x + 1", "x + 2"), within=within) == base
    assert digest_of(script, edited(files, "1.0", "1.1"), within=within) != base


@pytest.mark.parametrize(
    ("files", "within", "edit"),
    [
        (library(origin='{"dir_info": {"editable": true}}'), "site-packages", ("+ 1", "+ 2")),
        (library(record=False), "checkout", ("+ 1", "+ 2")),
        ({"tools.py": "def helper(x): return x + 1"}, "site-packages", ("+ 1", "+ 2")),
        (library(origin='{"dir_info": {}}'), "site-packages", ("abc", "abd")),
    ],
    ids=["editable", "beside its metadata", "copied in by hand", "installed again from a folder"],
)
def test_code_that_changes_under_one_version_counts(digest_of, files, within, edit):
    script = "from tools import helper as obj"
    assert digest_of(script, files, within=within) != digest_of(
        script, edited(files, *edit), within=within
    )


def test_a_library_is_not_imported_and_an_absent_module_is_no_error(digest_of):
    files = library() | {"tools/__init__.py": "raise SystemExit"}
    script = "def obj():\n    import tools"
    assert digest_of(script, files, within="site-packages") != digest_of(script)


def test_a_module_named_like_a_standard_one_is_still_the_users(run_script, write_module):
    digests = set()
    for number in (1, 2):
        write_module("wave.py", f"def height(): return {number}")
        digests.add(run_script("import achar, wave; print(achar.fingerprint(wave.height))"))
    assert len(digests) == 2


@pytest.mark.parametrize("use", ["obj = tools.helper", "def obj():\n    import tools"])
def test_the_override_makes_a_library_count_by_its_code(digest_of, use):
    script = f"import achar.pickle, tools\nachar.pickle.register_pickle_by_value(tools)\n{use}"
    try:
        digests = {
            digest_of(script, files, within="site-packages")
            for files in (library(), edited(library(), "x + 1", "x + 2"))
        }
    finally:
        achar.pickle.unregister_pickle_by_value(types.ModuleType("tools"))
    assert len(digests) == 2


def test_an_error_names_the_global_that_is_to_blame(digest_of):
    with pytest.raises(achar.SaveError, match="cannot fingerprint a generator") as caught:
        digest_of("import tools\nobj = lambda: tools.LOG", PACKAGE)
    assert caught.value.path == "obj.<globals>.tools.LOG"


def test_closures_that_share_a_variable_differ_from_those_that_do_not():
    def counter():
        count = 0

        def step():
            nonlocal count
            count += 1

        return step, lambda: count

    pair = counter()
    assert fingerprint(pair) != fingerprint((counter()[0], counter()[1]))
    file = io.BytesIO()
    achar.save(pair, file)
    file.seek(0)
    assert fingerprint(achar.load(file, trust=True)) == fingerprint(pair)
