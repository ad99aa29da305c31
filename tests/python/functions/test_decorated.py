"""What decorators leave under a function's name."""

import pytest

import achar


def test_the_standard_librarys_decorators(travel, tmp_path):
    travel(
        """
        import contextlib, functools
        from collections.abc import Mapping

        @functools.lru_cache(maxsize=64, typed=True)
        def paths(n):
            "Fibonacci."
            return 1 if n < 2 else paths(n - 1) + paths(n - 2)

        @functools.singledispatch
        def size(x): return 1

        @size.register
        def _(x: list): return sum(map(size, x))

        size.register(Mapping, lambda x: size(list(x.values())))

        @functools.wraps(size)
        def outer(x): return size(x)

        events = []

        @contextlib.contextmanager
        def logged(name):
            events.append(name)
            yield events

        class Printer:
            @functools.singledispatchmethod
            def show(self, x): return "thing"

            @show.register
            def _(self, x: int): return "number"

        paths.unit = "steps"
        paths(5), size({"a": [1]})
        obj = paths, outer, logged, Printer()
        """,
        """
        paths, size, logged, printer = obj
        assert paths.cache_parameters() == {"maxsize": 64, "typed": True}
        assert paths(20) == 10946 and paths.cache_info().misses == 21
        assert (paths.unit, paths.__name__, paths.__doc__) == ("steps", "paths", "Fibonacci.")
        assert size({"a": [1, 2], "b": "text"}) == 3
        size.register(str, len)
        assert size({"a": [1, 2], "b": "text"}) == 6
        with logged("a") as events:
            assert events == ["a"]
        assert (printer.show(1), printer.show("")) == ("number", "thing")
        """,
    )
    saved = (tmp_path / "saved.bin").read_bytes()
    assert b"dispatch_cache" not in saved
    assert b"_GeneratorContextManager" not in saved


def test_a_wrapper_object_brings_its_state_and_leaves_the_loaders_alone(travel, write_module):
    write_module(
        "steps.py",
        """
        SEEN = []

        class Configurable:
            def __init__(self, function): self.function, self.gain = function, 1
            def __call__(self, x): return self.function(x, self.gain)

        @Configurable
        def amplify(x, gain):
            SEEN.append(x)
            return x * gain

        def helper(x): return amplify(x)

        @Configurable
        def chain(x, gain):
            SEEN.append("chain")
            return helper(x) + gain
        """,
    )
    travel(
        "import steps\nsteps.amplify.gain = 7\nobj = steps.amplify, steps.chain",
        """
        import steps
        amplify, chain = obj
        assert (amplify(2), chain(3)) == (14, 22)
        assert steps.SEEN == [2, "chain", 3] and steps.chain(3) == 4
        """,
    )


@pytest.mark.parametrize("body", ["raise TypeError('no')", "return self.__qualname__"])
def test_a_wrapper_whose_own_reduce_fails(travel, body):
    travel(
        f"""
        import functools

        class Counted:
            def __init__(self, function):
                functools.update_wrapper(self, function)
                self.calls = 0

            def __call__(self, n):
                self.calls += 1
                return self.__wrapped__(n)

            def __reduce__(self): {body}

        @Counted
        def triangle(n: int): return n + triangle(n - 1) if n else 0

        triangle(2)
        obj = triangle
        """,
        "assert obj(4) == 10 and obj.calls == 8 and obj.__name__ == 'triangle'",
    )


def test_a_scripts_singleton(travel):
    travel(
        """
        import achar.pickle

        class Unset:
            def __reduce__(self): return "UNSET"

        UNSET = Unset()
        obj = UNSET, lambda value: value is UNSET
        assert achar.pickle.loads(achar.pickle.dumps(UNSET)) is UNSET
        """,
        "assert obj[1](obj[0])",
    )


def test_other_objects_may_refuse():
    class Handle:
        def __init__(self):
            self.on_close = lambda: None

        def __reduce__(self):
            raise TypeError("belongs to this process")

    with pytest.raises(achar.SaveError, match="belongs to this process"):
        achar.pickle.dumps(Handle())


@pytest.mark.parametrize("pure", ["", "1"], ids=["extension", "pure"])
def test_wrapt(travel, write_module, monkeypatch, pure):
    if pure:
        monkeypatch.setenv("WRAPT_DISABLE_EXTENSIONS", pure)
    write_module(
        "auditing.py",
        """
        import wrapt

        @wrapt.decorator
        def owned(wrapped, instance, args, kwargs):
            return instance, wrapped(*args, **kwargs)

        @owned
        def halve(x): return x / 2

        @owned
        class Box:
            @owned
            def open(self): return "open"
        """,
    )
    travel(
        """
        import wrapt
        from auditing import Box, halve, owned

        @owned
        def countdown(n, by=1): return countdown(n - by)[1] if n else "done"

        class Meter:
            @owned
            def scaled(self, k): return 3 * k

            @owned
            @classmethod
            def label(cls): return "m"

            @owned
            @staticmethod
            def zero(): return 0

            @wrapt.synchronized
            def locked(self): return "locked"

        class Tagged(wrapt.ObjectProxy):
            def __init__(self, wrapped, tag):
                super().__init__(wrapped)
                self._self_tag = tag

        countdown.note = "kept"
        meter = Meter()
        partial = wrapt.PartialCallableObjectProxy(int, "11", base=2)
        obj = halve, countdown, meter, meter.scaled, Tagged([1], "t"), partial, Box()[1].open
        """,
        """
        import auditing, inspect
        halve, countdown, meter, scaled, tagged, partial, open_box = obj
        assert halve is auditing.halve
        assert countdown(2) == (None, "done") and countdown.note == "kept"
        assert str(inspect.signature(countdown)) == "(n, by=1)"
        assert scaled(2) == (meter, 6) and meter.zero() == (None, 0) and meter.locked() == "locked"
        assert meter.label() == (type(meter), "m")
        assert tagged == [1] and tagged._self_tag == "t" and partial() == 3
        assert type(open_box()[0]) is auditing.Box.__wrapped__
        """,
    )


EXPERIMENT = """
import sacred
sacred.SETTINGS.HOST_INFO.INCLUDE_CPU_INFO = sacred.SETTINGS.HOST_INFO.INCLUDE_GPU_INFO = False
sacred.SETTINGS.CAPTURE_MODE = "no"
sacred.SETTINGS.DISCOVER_DEPENDENCIES = "none"

corpus = sacred.Ingredient("corpus", save_git_info=False)
ex = sacred.Experiment("study", ingredients=[corpus], save_git_info=False)

@corpus.config
def corpus_defaults():
    word = "ab"

@corpus.capture
def text(word): return word

@ex.config
def defaults():
    repeats = 1
    ending = "."

@ex.named_config
def long():
    repeats = 3

@ex.capture
def finish(body, ending): return body + ending

def helper(body): return finish(body)

@ex.main
def compose(repeats): return helper(text() * repeats)
"""

WORKER = """
import achar, multiprocessing

def work(wrapped):
    experiment = achar.load("ex.npz", trust=True)
    return [one.run(named_configs=["long"]).result for one in (wrapped, experiment)]

if __name__ == "__main__":
    ex.add_config(ending="!")
    achar.save(ex, "ex.npz")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.apply(work, [achar.wrap(ex)]))
"""


@pytest.fixture
def importable_sacred(write_module, tmp_path, monkeypatch):
    """sacred calls `pkgutil.find_loader`, which Python 3.14 has removed."""
    restore = "import importlib.util, pkgutil\npkgutil.find_loader = importlib.util.find_spec"
    write_module("startup/sitecustomize.py", restore)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "startup"), prepend=":")


@pytest.mark.usefixtures("importable_sacred")
@pytest.mark.parametrize("opening", [EXPERIMENT, "from study import ex"], ids=["script", "module"])
def test_a_sacred_experiment_runs_in_a_spawned_worker(run_script, write_module, opening):
    write_module("study.py", EXPERIMENT)
    assert run_script(opening + WORKER) == "ababab! ababab!\n"


def test_a_context_manager_that_has_not_been_entered(travel):
    travel(
        """
        import contextlib
        log = []
        @contextlib.contextmanager
        def noted(word, *, end):
            log.append(word)
            yield log
            log.append(end)
        @noted("in", end="out")
        def work(): return list(log)
        obj = work, noted("alone", end="")
        """,
        """
        work, manager = obj
        assert work() == ["in"] and work() == ["in", "out", "in"]
        with manager as log:
            assert log[-1] == "alone"
        """,
    )


def test_handlers_that_a_script_adds_to_a_modules_function(travel, write_module):
    write_module("shows.py", "import functools\n@functools.singledispatch\ndef show(x): return 0")
    travel(
        "from shows import show as obj\nobj.register(int, lambda x: 1)",
        "import shows\nassert (obj(5), obj('a'), shows.show(5)) == (1, 0, 0)",
    )


@pytest.mark.usefixtures("importable_sacred")
def test_each_copy_of_an_experiment_that_has_run_gets_its_own_config(run_script):
    quiet = """
        import pickle, sacred, achar.pickle
        host = sacred.SETTINGS.HOST_INFO
        host.INCLUDE_CPU_INFO = host.INCLUDE_GPU_INFO = False
    """
    saver = """
        ex = sacred.Experiment("study", save_git_info=False)
        ex.add_config(rate=1)
        class Trainer:
            @ex.capture
            def __init__(self, rate): self.rate = rate
        @ex.main
        def main(): return Trainer().rate
        ex.run()
        open("ex.pkl", "wb").write(achar.pickle.dumps(ex))
    """
    loader = """
        copies = [pickle.load(open("ex.pkl", "rb")) for _ in range(2)]
        runs = [ex.run(config_updates={"rate": rate}) for ex, rate in zip(copies, (2, 3))]
        assert [run.result for run in runs] == [2, 3]
    """
    run_script(quiet + saver)
    run_script(quiet + loader)
