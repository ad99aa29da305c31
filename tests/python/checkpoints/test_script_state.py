"""`resume` in the script that saved gives what an unbroken run would, or refuses."""

import textwrap
import zipfile

import pytest
from scripts import Script

LOOP = """
store = achar.Checkpoints("ck")
obj, done = store.resume(trust=True) or (build(), 0)
for step in range(done + 1, 9):
    out = advance(obj)
    if step == 4:
        store.save(obj, step)
print(out)
"""
# The first start never asks to resume, so nothing records how the run began.
UNASKED = LOOP.replace(
    "store.resume(trust=True) or", "store.resume(trust=True) if store.steps() else"
)

STATES = {
    "a generator and counters": """
        import numpy as np, random
        rng, chance = np.random.default_rng(0), random.Random(1)
        total, history, counts = 0, [], {"n": 0}
        class Trainer:
            def step(self):
                global total
                total += int(rng.integers(100))
                counts["n"] += 1
                history.append(chance.random())
                return total, history, counts
        build, advance = Trainer, Trainer.step
    """,
    "class attributes": """
        import itertools
        class Candidate:
            issued, by_number, ids = 0, {}, itertools.count()
            def __init__(self):
                Candidate.issued += 1
                self.by_number[self.issued] = self
                self.id = next(self.ids)
        build = list
        def advance(all):
            all.append(Candidate())
            return [(one.id, one is Candidate.by_number[at + 1]) for at, one in enumerate(all)]
    """,
    "state on wrappers": """
        import functools
        def counted(function):
            seen = 0
            @functools.wraps(function)
            def wrapper(*args):
                nonlocal seen
                seen += 1
                wrapper.calls += 2
                return function(*args) + seen + wrapper.calls
            wrapper.calls = 0
            return wrapper
        class Averaged:
            def __init__(self, function): self.function, self.mean = function, 0
            def __call__(self):
                self.mean = (self.mean + self.function()) / 2
                return self.mean
        @Averaged
        @counted
        def noise(): return 1
        class Trainer:
            @counted
            def __call__(self): return noise()
        build, advance = Trainer, lambda trainer: trainer()
    """,
    "objects that are both saved and global": """
        import numpy as np
        weights, log = np.zeros(4), []
        class Trainer:
            def __init__(self): self.weights, self.half, self.log = weights, weights[:2], log
            def step(self):
                weights[:] += 1
                self.half *= 2
                self.log.append(len(log))
                return self.weights.tolist(), log, self.weights is weights
        build, advance = Trainer, Trainer.step
    """,
    "lambdas that name the loop's variables": """
        seen = {}
        build = lambda: [lambda: seen.update(last=step), lambda: len(obj)]
        def advance(hooks):
            hooks[0]()
            return seen, hooks[1]()
    """,
    "variables that are bound anew": """
        import itertools, numpy as np
        memory, recent, spare = np.zeros(2), [[0], [1]], {"next": [7]}
        ids, items, current = itertools.count(), iter(range(100)), [0]
        def advance(trainer):
            global memory, recent, current
            memory, recent = memory + 1, [recent[-1], [next(ids), next(items)]]
            current = trainer.take() or current
            current.append(len(current))
            return memory, recent, current
        class Trainer:
            def take(self): return spare.pop("next", None)
            step = advance
        build = Trainer
    """,
    "what hooks hold": """
        import functools, numpy as np
        class Tap:
            def __init__(self): self.seen = [0]
            def record(self, x): self.seen.append(x)
            def __call__(self, x): self.seen.append(-x)
        def make_hook(into): return lambda x: into.update(total=into["total"] + x)
        def add(into, x): into += x
        bound, called, sums, counts, log, kept = Tap(), Tap(), {"total": 1}, np.ones(2), [0], [0]
        def build():
            hooks = bound.record, called, make_hook(sums), functools.partial(add, counts)
            return [*hooks, log.append, lambda x, into=kept: into.append(x)]
        def advance(hooks):
            for hook in hooks:
                hook(step)
            return bound.seen, called.seen, sums, counts, log, kept
    """,
    "what changes under another name": """
        import types
        totals, SCALES, rows = {"count": 0}, [1, 1], [[0], [0]]
        args = types.SimpleNamespace(rate=1)
        def double(holder, key): holder[key] = holder[key] * 2 or 1
        class Trainer:
            def step(self, name="rate"):
                double(totals, "count"), double(SCALES, 0), double(rows[1], 0)
                setattr(args, name, getattr(args, name) + 1)
                return totals, SCALES, rows, args
        build, advance = Trainer, Trainer.step
    """,
    "a module's functions, found by name": """
        import sources
        class Trainer:
            def step(self, name="draw"): return getattr(sources, name)()
        build, advance = Trainer, Trainer.step
    """,
    "a module's variables": """
        import helpers
        build, advance = helpers.Walker, helpers.Walker.step
    """,
}
MODULES = {
    "helpers.py": """
        import random, tally
        chance = random.Random(5)
        class Walker:
            def step(self):
                tally.steps += 1
                return chance.random(), tally.steps
    """,
    "tally.py": "steps = 0",
    "sources.py": "import random\nchance = random.Random(1)\ndef draw(): return chance.random()",
}


def script_of(tmp_path, *parts):
    return Script(tmp_path, "".join(map(textwrap.dedent, parts)), modules=MODULES)


@pytest.mark.parametrize("loop", [LOOP, UNASKED], ids=["asked", "unasked"])
@pytest.mark.parametrize("state", STATES)
def test_a_resume_gives_the_unbroken_result(tmp_path, state, loop):
    script = script_of(tmp_path, STATES[state], loop)
    assert (script.finish(), script.stderr) == (script.finish(), script.stderr)
    assert script.stderr == ""


@pytest.mark.parametrize("state", STATES)
def test_a_run_that_restarts_at_every_step_gives_it_too(tmp_path, state):
    script = script_of(tmp_path, STATES[state], LOOP.replace("9", "4"))
    expected = script.finish()
    script.edit("if step == 4:\n        store.save(obj, step)", "store.save(obj, step); break")
    assert [script.finish() for _ in range(3)][-1] == expected


def test_changes_last_through_several_restarts(tmp_path):
    source = """
        import sys
        best, notes = None, []
        class Trainer:
            def step(self, step):
                global best
                if step == 1:
                    best = "first"
                    notes.append("early")
                return best, notes
        store = achar.Checkpoints("ck")
        trainer, done = store.resume(trust=True) or (Trainer(), 0)
        print(trainer.step(done + 1))
        achar.Checkpoints("ck").save(trainer, done + 1)
    """
    script = script_of(tmp_path, source)
    assert [script.finish() for _ in range(3)] == ["('first', ['early'])\n"] * 3


@pytest.mark.parametrize("loop", [LOOP, UNASKED], ids=["asked", "unasked"])
def test_settings_keep_the_scripts_values(tmp_path, loop):
    source = """
        import argparse
        SCALE, stages, config = 1, [10], {"decay": 100}
        args = argparse.Namespace(rate=1000, steps=0, password="hunter2-of-mine")
        class Trainer:
            def __init__(self): self.extra = lambda: SCALE
            def step(self):
                args.steps += 1
                return self.extra() + stages[0] + config["decay"] + args.rate, args.steps
        build, advance = Trainer, Trainer.step
    """
    script = script_of(tmp_path, source, loop)
    assert script.finish() == "(1111, 8)\n"
    script.edit('1, [10], {"decay": 100}', '2, [20], {"decay": 200}')
    script.edit("rate=1000", "rate=2000")
    assert script.finish() == "(2222, 8)\n"


def test_unread_settings_stay_out_of_the_file(tmp_path):
    source = """
        import argparse
        args = argparse.Namespace(rate=1, password="hunter2-of-mine", pin=73914628)
        calls = 0
        def build():
            def step():
                global calls
                calls += args.rate
            return step
        advance = lambda step: step()
    """
    script_of(tmp_path, source, LOOP).finish()
    stored = (tmp_path / "ck/step-000000004.npz").read_bytes()
    assert b"script.values" in stored
    assert b"hunter2" not in stored and b"73914628" not in stored


def test_code_that_reaches_no_state_is_pickled_once(tmp_path):
    source = """
        SCALE = 2
        class Trainer:
            def step(self): return SCALE
        build, advance = Trainer, Trainer.step
    """
    script_of(tmp_path, source, LOOP).finish()
    assert "script" not in str(zipfile.ZipFile(tmp_path / "ck/step-000000004.npz").namelist())


IN_A_FUNCTION = """
    import functools
    def record(into, value): into.append(value)
    def main():
        seen, others = [], []
        hooks = [lambda value: seen.append(value), functools.partial(record, others)]
        store = achar.Checkpoints("ck")
        hooks, done = store.resume(trust=True) or (hooks, 0)
        for step in range(done + 1, 5):
            for hook in hooks:
                hook(step)
            if step == 2:
                store.save(hooks, step)
        print(seen, others)
    main()
"""


def test_closures_write_to_a_running_functions_objects(tmp_path):
    script = script_of(tmp_path, IN_A_FUNCTION)
    assert script.finish() == script.finish() == "[1, 2, 3, 4] [1, 2, 3, 4]\n"


def test_a_closure_over_a_loops_local_variable_is_refused(tmp_path):
    script = script_of(tmp_path, IN_A_FUNCTION.replace("seen.append(value)", "seen.append(step)"))
    assert "shares the variable step with main" in script.fail()


FITTING = """
    import numpy as np, sys
    class Model:
        def __init__(self): self.weights, self.hooks = np.zeros(1 << 18), []
        def __len__(self): return len([hook(self.weights[0]) for hook in self.hooks])
    def make_hook(into): return lambda x: into.append(x)
    def resume(store): return store.resume(trust=True)
    class Trainer:
        def __init__(self):
            self.model, self.last, self.features = Model(), None, [0]
            self.model.hooks.append(HOOK)
        def note(self, x): self.last = x
        def fit(self):
            store = achar.Checkpoints("ck")
            self.model, done = resume(store) or (self.model, 0)
            for step in range(done + 1, 5):
                self.model.weights += len(self.model)
                if step == 2:
                    store.save(self.model, step)
            print(self.last, self.features, self.model.weights[0])
    if sys.argv[1:]:
        print(resume(achar.Checkpoints("ck"))[0].weights[0])
    else:
        Trainer().fit()
"""


@pytest.mark.parametrize(
    "hook", ["self.note", "lambda x: self.note(x)", "make_hook(self.features)"]
)
def test_a_hook_stays_tied_to_the_trainer_that_resumes(tmp_path, hook):
    script = script_of(tmp_path, FITTING.replace("HOOK", hook))
    assert script.finish() == script.finish()
    assert script.finish("evaluate") == "2.0\n"


def test_a_trainer_may_resume_itself(tmp_path):
    script = script_of(tmp_path, FITTING.replace("HOOK", "self.note"))
    script.edit("save(self.model, step)", "save(self, step)")
    script.edit(
        "self.model, done = resume(store) or (self.model, 0)",
        "saved, done = resume(store) or (self, 0); vars(self).update(vars(saved))",
    )
    script.source = script.source.replace("self", "this")
    assert script.finish() == script.finish() == "3.0 [0] 4.0\n"


def test_what_a_hook_holds_is_named_if_it_was_renamed(tmp_path):
    script = script_of(tmp_path, FITTING.replace("HOOK", "make_hook(self.features)"))
    script.finish()
    script.edit("features", "outputs")
    assert "the run has changed self.features, which is not set up here" in script.fail()


def test_data_that_no_code_reaches_is_not_kept_alive(tmp_path):
    source = """
        import numpy as np, weakref
        def main():
            data = {"train": [np.zeros(1 << 20)]}
            alive = weakref.ref(data["train"][0])
            achar.Checkpoints("ck").resume(trust=True)
            del data
            print(alive())
        main()
    """
    assert script_of(tmp_path, source).finish() == "None\n"


def test_changes_outlast_a_return_to_an_earlier_step(tmp_path):
    source = """
        rate = 8
        class Trainer:
            def step(self): return rate
        store = achar.Checkpoints("ck")
        if not (resumed := store.resume(trust=True)):
            store.save(Trainer(), 1)
            rate //= 2
            store.save((resumed := store.resume(trust=True))[0], 2)
        print(resumed[0].step())
    """
    script = script_of(tmp_path, source)
    assert script.finish() == script.finish() == "4\n"


@pytest.mark.parametrize("size", [None, 4])
def test_a_generator_in_a_cache_is_refused(tmp_path, size):
    source = f"""
        import functools, random
        @functools.lru_cache({size})
        def chance(): return random.Random(0)
        class Trainer:
            def step(self): return chance().random()
        build, advance = Trainer, Trainer.step
    """
    script = script_of(tmp_path, source, LOOP)
    assert "the cache of chance holds a random generator" in script.fail()
    script.edit("Random(0)", "Random(0).random()")
    script.edit("chance().random()", "chance()")
    assert script.finish() == script.finish()


def test_a_generator_made_below_the_resume_is_refused(tmp_path):
    source = """
        from numpy.random import default_rng
        class Trainer:
            def step(self): return chance.random()
        store = achar.Checkpoints("ck")
        trainer, done = store.resume(trust=True) or (Trainer(), 0)
        chance = default_rng(0)
        print(trainer.step())
        store.save(trainer, done + 1)
    """
    script = script_of(tmp_path, source)
    assert "draws from chance, which the script makes below" in script.fail()
    script.edit("rng(0)", "rng(done)")
    assert script.finish() != script.finish()


@pytest.mark.parametrize("flag", ["stop", "state.stop", "flags['stop']"])
def test_a_request_to_stop_is_not_restored(tmp_path, flag):
    source = f"""
        import signal, types
        stop, state, flags = False, types.SimpleNamespace(stop=False), dict(stop=False)
        def handle(*_):
            global stop
            {flag} = True
        signal.signal(signal.SIGTERM, handle)
        class Trainer:
            def run(self, step):
                while not {flag}:
                    if (step := step + 1) % 3 == 0:
                        signal.raise_signal(signal.SIGTERM)
                store.save(self, step)
                print(step)
        store = achar.Checkpoints("ck")
        Trainer.run(*store.resume(trust=True) or (Trainer(), 0))
    """
    script = script_of(tmp_path, source)
    assert [script.finish(), script.finish()] == ["3\n", "6\n"]


def test_another_script_gets_the_saved_globals(tmp_path, run_script):
    script = script_of(tmp_path, STATES["a generator and counters"], LOOP)
    expected = script.finish()
    other = """
        import achar
        total = "mine"
        trainer, done = achar.Checkpoints("ck").resume(trust=True)
        print([trainer.step() for _ in range(done, 8)][-1])
        assert total == "mine"
    """
    assert run_script(other, name="train.py") == expected


def test_a_changed_variable_that_is_gone_is_named(tmp_path):
    script = script_of(tmp_path, STATES["a generator and counters"], LOOP)
    script.finish()
    script.source = script.source.replace("history", "past")
    script.edit("trust=True", "trust=True, code='current'")
    assert script.finish().count(",") == 5
    script.edit(", code='current'", "")
    assert "the run has changed history, which is not set up here" in script.fail()


# Edits

TRAINER = """
    class Trainer:
        made = 0
        def __init__(self):
            Trainer.made += 1
            self.n, self.schedule = 0, lambda n: n * 2
        def step(self):
            self.n += 1
            return "buggy", self.schedule(self.n), self.made
    def build(): return Trainer()
    def advance(trainer): return trainer.step()
"""
PLAIN_LOAD = LOOP.replace(
    "store.resume(trust=True) or",
    "(achar.load(store.path(4), trust=True), 4) if store.steps() else",
)
both_ways = pytest.mark.parametrize("loop", [LOOP, PLAIN_LOAD], ids=["resume", "load"])


@both_ways
def test_a_renamed_class_is_refused_until_rename_follows_it(tmp_path, loop):
    script = script_of(tmp_path, TRAINER, loop)
    script.finish()
    script.source = script.source.replace("Trainer", "Runner").replace("buggy", "fixed")
    script.edit("Runner.made += 1", "Runner.made += 1; Runner.step")
    assert "Trainer" in script.fail()
    script.edit("trust=True", "trust=True, code='current'")
    assert "has the class Trainer, which this script no longer defines" in script.fail()
    script.edit("trust=True", "trust=True, rename={'__main__.Trainer': '__main__.Runner'}")
    assert script.finish() == f"('fixed', 16, {int(loop is LOOP)})\n"


@both_ways
def test_a_lambda_with_other_parameters_is_an_edit(tmp_path, loop):
    script = script_of(tmp_path, TRAINER, loop)
    script.finish()
    script.edit("lambda n: n * 2", "lambda count: count * 3")
    script.edit("trust=True", "trust=True, code='current'")
    assert "LoadError: the function Trainer.__init__.<locals>.<lambda>" in script.fail()


@both_ways
def test_a_new_attribute_needs_a_default(tmp_path, loop):
    script = script_of(tmp_path, TRAINER, loop)
    script.finish()
    script.edit("Trainer.made += 1", "Trainer.made += 1; self.best = 9")
    script.edit("trust=True", "trust=True, code='current'")
    assert "LoadError: Trainer.__init__ now sets best" in script.fail()
    script.edit("made = 0", "made, best = 0, 9")
    assert script.finish().startswith("('buggy', 16")


@both_ways
def test_a_modules_edited_closure_does_not_run_unasked(tmp_path, loop):
    source = """
        def make(size):
            def scaled(): return size * 2
            return scaled, lambda: "old"
    """
    modules = {"hooks.py": source}
    main = "from hooks import make\nbuild, advance = lambda: make(5), lambda f: (f[0](), f[1]())"
    script = Script(tmp_path, main + loop, modules=modules)
    assert script.finish() == script.finish() == "(10, 'old')\n"
    modules["hooks.py"] = source.replace("* 2", "* 3")
    assert "make.<locals>.scaled in the module hooks differs" in script.fail()
    script.edit("trust=True", "trust=True, code='current'")
    assert script.finish() == "(15, 'old')\n"
    for edit in ('lambda: "new"', 'lambda new=1: "new"'):
        modules["hooks.py"] = source.replace('lambda: "old"', edit)
        assert "<lambda>, saved from line 4, was edited in the module hooks" in script.fail()


@both_ways
def test_an_edited_lambda_is_not_taken_for_its_twin(tmp_path, loop):
    source = """
        def build(): return {"critic": lambda n: n * 2, "actor": lambda n: n * 2}
        def advance(schedules): return schedules["actor"](1)
    """
    script = script_of(tmp_path, source, loop)
    assert script.finish() == script.finish() == "2\n"
    script.edit("n * 2}", "n * 3}")
    assert "cannot be told from another that had the same text" in script.fail()


def test_a_new_attribute_of_an_imported_class_is_named(write_module, run_script):
    source = "class Net:\n    def __init__(self): self.reset()\n    def reset(self): self.a = 1"
    write_module("nets.py", source)
    run_script("import achar, nets; achar.save([nets.Net()], 'net.npz')")
    write_module("nets.py", f"{source}; self.b = 2")
    loader = """
        import achar, pytest
        with pytest.raises(achar.LoadError, match="Net.__init__ now sets b,"):
            achar.load("net.npz", trust=["nets.Net"])
    """
    assert run_script(loader) == ""


def test_a_class_below_the_resume_is_compared_too(tmp_path):
    source = """
        store = achar.Checkpoints("ck")
        resumed = store.resume(trust=True)
        class Trainer:
            def step(self): return "buggy"
        trainer = resumed[0] if resumed else Trainer()
        store.save(trainer, 1)
        print(trainer.step())
    """
    script = script_of(tmp_path, source)
    assert script.finish() == script.finish() == "buggy\n"
    script.edit("buggy", "fixed")
    assert "the function Trainer.step, saved from line 7, was edited" in script.fail()


# Plain loads

WEIGHTS = """
    import numpy as np, os
    weights, seen = np.zeros(2), []
    def predict():
        seen.append(1)
        return weights.tolist()
    if os.path.exists("saved.npz"):
        obj = achar.load("saved.npz", trust=True)
        assert weights.tolist() == [0, 0] and seen == []
    else:
        weights += 1
        obj = predict
        achar.save(obj, "saved.npz")
    print(obj(), seen)
"""


def test_a_load_refuses_to_drop_the_weights_that_a_function_names(tmp_path):
    script = script_of(tmp_path, WEIGHTS)
    script.finish()
    assert "saved.npz has weights in weights, which its code names" in script.fail()
    script.edit("trust=True", "trust=True, code='saved'")
    assert script.finish() == "[1.0, 1.0] []\n"


def test_a_loaded_lambda_keeps_its_weights(tmp_path):
    script = script_of(tmp_path, WEIGHTS.replace("obj = predict", "obj = lambda: weights.tolist()"))
    assert script.finish() == script.finish() == "[1.0, 1.0] []\n"


def test_a_loaded_lambda_sees_the_scripts_globals(tmp_path):
    script = script_of(tmp_path, WEIGHTS.replace("obj = predict", "obj = lambda: seen.append(2)"))
    assert script.finish() == script.finish() == "None [2]\n"
