"""What `code=` does when the loading script defines the saved functions."""

import textwrap

import pytest

DEFINITIONS = """
import achar, functools, warnings

OFFSET = 0

def times(n):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(x):
            return n * function(x)
        return wrapper
    return decorate

class Holder:
    def __init__(self, function): self.function = function
    def __call__(self, x): return self.function(x)

def plain(x, k=1):
    return x + k + OFFSET

@times(2)
def decorated(x): return x + 2

@functools.lru_cache(maxsize=8)
def cached(x): return x + 3

@Holder
def held(x): return x + 4

def make(k):
    def nested(x): return x + k + 5
    return nested

named = lambda x: x + 6

def build():
    return {
        "plain": plain, "decorated": decorated, "cached": cached, "held": held,
        "nested": make(0), "named": named, "anonymous": lambda step: step + 7,
    }
"""

SAVE = """
for name, function in build().items():
    achar.save(function, f"{name}.npz")
"""

LOAD = """
def load(name, **options):
    return achar.load(f"{name}.npz", trust=True, **options)
"""

# The function, the edit, and its result for 10 before and after.
EDITS = [
    ("plain", "x + k + OFFSET", "x - k + OFFSET", 11, 9),
    ("plain", "k=1", "k=2", 11, 12),
    ("decorated", "@times(2)", "@times(3)", 24, 36),
    ("decorated", "n * function(x)", "n + function(x)", 24, 14),
    ("decorated", "x + 2", "x - 2", 24, 16),
    ("cached", "x + 3", "x - 3", 13, 7),
    ("cached", "maxsize=8", "maxsize=9", 13, 13),
    ("held", "x + 4", "x - 4", 14, 6),
    ("nested", "x + k + 5", "x + k - 5 + OFFSET", 15, 5),
    ("named", "x + 6", "x - 6", 16, 4),
]


@pytest.fixture
def load_with(run_script):
    run_script(DEFINITIONS + SAVE)
    return lambda definitions, check: run_script(definitions + LOAD + textwrap.dedent(check))


def test_unchanged_functions_are_the_scripts_own(load_with):
    load_with(
        "# Moved down.\n" + DEFINITIONS.replace("k=1):", "k = 1):  # commented\n"),
        """
        warnings.simplefilter("error")
        OFFSET = 100
        for name in "plain", "decorated", "cached", "named":
            assert load(name) is build()[name]
            assert load(name, code="saved") is not build()[name]
        assert load("held") is not held and load("held").function is held.function
        assert load("nested")(0) == 5 and load("anonymous")(0) == 7
        assert OFFSET == 100 and load("plain", code="saved")(0) == 1
        """,
    )


def test_an_edit_is_never_ignored(load_with):
    for name, old, new, before, after in EDITS:
        load_with(
            DEFINITIONS.replace(old, new),
            f"""
            try:
                load({name!r})
            except achar.LoadError as error:
                assert 'code="current"' in str(error) and 'code="saved"' in str(error)
                assert {name!r} in str(error) or "wrapper" in str(error)
            else:
                raise AssertionError({new!r})
            assert load({name!r}, code="saved")(10) == {before}
            assert load({name!r}, code="current")(10) == {after}
            """,
        )


def test_an_edited_lambda_is_refused(load_with):
    load_with(
        DEFINITIONS.replace("step + 7", "step - 7"),
        """
        import pytest
        for code in "auto", "current":
            with pytest.raises(achar.LoadError, match="<lambda>.* was edited"):
                load("anonymous", code=code)
        assert load("anonymous", code="saved")(0) == 7
        """,
    )


def test_functions_that_share_a_name_stay_apart(run_script):
    run_script(
        """
        import achar, warnings
        warnings.simplefilter("error")
        functions = []
        for n in range(3):
            def constant(n=n): return n
            functions.append(constant)

        def twice(): return "first"
        functions.append(twice)
        def twice(): return "second"

        def make(k): return lambda: k
        made = make(4)
        achar.save([*functions, made], "run.npz")
        made = make(5)
        for _ in range(2):
            loaded = achar.load("run.npz", trust=True)
            assert [function() for function in loaded] == [0, 1, 2, "first", 4]
            achar.save(loaded, "run.npz")
        """
    )


def test_pickle_streams_take_the_saved_code(run_script):
    run_script(
        """
        import achar
        def f(): return "saved"
        stream = achar.pickle.dumps(f)
        def f(): return "current"
        assert achar.pickle.loads(stream)() == "saved" and f() == "current"
        """
    )
