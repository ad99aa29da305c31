"""Which class a load gives: the script's, one that it gave before, or a new one."""

import json
import textwrap

import pytest

SCRIPT = """
import collections, dataclasses, enum, functools
RATE = 0.5
UNSET = object()
def logged(times):
    return lambda method: functools.wraps(method)(lambda self: method(self) * times)
class Side(enum.Enum):
    LEFT = "l"
@dataclasses.dataclass
class Settings:
    width: int = 8
    tags: list = dataclasses.field(default_factory=lambda: ["a"])
class Span(collections.namedtuple("Span", "start stop")):
    pass
class Base: pass
class Other: pass
class Trainer(Base):
    made = 0
    best = None
    seen = []
    layers = [64, 32]
    momentum = 0.9
    rate = RATE
    guard = collections.OrderedDict(a=1)
    def __init__(self):
        Trainer.made += 1
        self.seen.append(1)
        self.momentum, self.limit = 0.8, UNSET
        self.parts = Side.LEFT, Settings(), Span(1, 2)
    def step(self): return 1
    @property
    def size(self): return 2
    @logged(3)
    def report(self): return 4
"""

EDITS = {
    "method": ("return 1", "return 11", "Trainer", "in step"),
    "property": ("return 2", "return 22", "Trainer", "in size"),
    "decorated": ("return 4", "return 44", "Trainer", "in report"),
    "decorator": ("@logged(3)", "@logged(5)", "Trainer", "in report"),
    "new method": ("    def step", "    def go(self): pass\n    def step", "Trainer", "in go"),
    "base": ("Trainer(Base)", "Trainer(Other)", "Trainer", "in its bases"),
    "constant": ("momentum = 0.9", "momentum = 0.99", "Trainer", "in momentum"),
    "list": ("[64, 32]", "[64, 64]", "Trainer", "in layers"),
    "global": ("RATE = 0.5", "RATE = 0.25", "Trainer", "in rate"),
    "object": ("(a=1)", "(a=2)", "Trainer", "in guard"),
    "first count": ("made = 0", "made = 10", "Trainer", "in made"),
    "removed": ("    momentum = 0.9\n", "", "Trainer", "in momentum"),
    "default": ("width: int = 8", "width: int = 9", "Settings", "in width"),
    "factory": ('["a"]', '["b"]', "Settings", "in tags"),
    "field": ("    tags:", "    depth: int = 1\n    tags:", "Settings", "in its fields"),
    "options": ("dataclass\n", "dataclass(order=True)\n", "Settings", "in dataclass options"),
    "member": ('"l"', '"left"', "Side", "in LEFT"),
    "unnamed base": ('"start stop"', '"start end"', "Span", "in fields of base 1"),
}

SAVE = """
import achar
Trainer()
Trainer.best = 0.25
Trainer.note = "set while running"
achar.save(Trainer(), "run.npz")
"""

# Runs each variant as the script of one process, as a notebook runs its cells.
TRY_EACH = """
import achar, json, linecache
for _name, _source in json.load(open("variants.json")).items():
    linecache.cache[_name] = len(_source), None, _source.splitlines(True), _name
    exec(compile(_source, _name, "exec"))
"""


def test_an_unchanged_class_is_the_scripts_own(run_script):
    run_script(SCRIPT + SAVE)
    check = """
        import achar
        before = dict(vars(Trainer))
        trainer = achar.load("run.npz", trust=True)
        assert type(trainer) is Trainer and dict(vars(Trainer)) == before and Trainer.seen == []
        assert trainer.parts == (Side.LEFT, Settings(), Span(1, 2)) and trainer.limit is UNSET
        assert type(trainer.parts[2]) is Span
        copy = achar.load("run.npz", trust=True, code="saved")
        assert type(copy) is not Trainer and (copy.made, copy.best) == (2, 0.25)
    """
    run_script("# Moved down.\n\n" + SCRIPT + textwrap.dedent(check), name="other.py")


def test_every_edit_is_reported(run_script, tmp_path):
    run_script(SCRIPT + SAVE)
    attempt = """
try:
    achar.load("run.npz", trust=True)
except achar.LoadError as error:
    print(json.dumps([_name, str(error)]))
"""
    variants = {name: SCRIPT.replace(old, new) + attempt for name, (old, new, *_) in EDITS.items()}
    (tmp_path / "variants.json").write_text(json.dumps(variants))
    errors = dict(map(json.loads, run_script(TRY_EACH).splitlines()))
    assert errors.keys() == EDITS.keys()
    for name, (_, _, cls, place) in EDITS.items():
        assert (
            f"the class {cls} in this script differs from the saved one ({place})" in errors[name]
        )
        assert 'code="current"' in errors[name] and 'code="saved"' in errors[name]


def test_the_two_choices(run_script):
    run_script(SCRIPT + SAVE + "open('run.pkl', 'wb').write(achar.pickle.dumps(Trainer()))")
    check = """
        import achar, pickle
        current = achar.load("run.npz", trust=True, code="current")
        assert type(current) is Trainer and current.step() == 11
        assert achar.load("run.npz", trust=True, code="saved").step() == 1
        assert pickle.load(open("run.pkl", "rb")).step() == 1 and Trainer().step() == 11
    """
    run_script(SCRIPT.replace("return 1", "return 11") + textwrap.dedent(check))


def test_edits_are_told_from_state_once_the_class_statement_is_gone(run_script):
    """In a notebook, or in a spawned worker, the code that made the class has finished."""

    def cell(source):
        return f"import achar\nexec({source!r})\n"

    run_script(cell(SCRIPT) + "Trainer()\nachar.save(Trainer(), 'run.npz')")
    run_script(
        cell(SCRIPT)
        + "assert type(achar.load('run.npz', trust=True)) is Trainer\n"
        + cell(SCRIPT.replace("momentum = 0.9", "momentum = 0.99"))
        + "import pytest\n"
        + "with pytest.raises(achar.LoadError, match='in momentum'):\n"
        + "    achar.load('run.npz', trust=True)"
    )


def test_a_worker_keeps_one_class_with_the_contents_last_sent(run_script):
    run_script(
        """
        import concurrent.futures, multiprocessing, pickle
        import achar.pickle

        def serve(stream):
            job = pickle.loads(stream)
            kept.append(job)
            return job.run(), len({type(job) for job in kept}), achar.pickle.dumps(job)

        kept = []
        if __name__ == "__main__":
            SCALE = 1
            class Job:
                rate, made = 2, 0
                def __init__(self): Job.made += 1
                def run(self): return self.rate * SCALE

            for method in ("fork", "spawn"):
                SCALE, Job.rate, original = 1, 2, Job.run
                context = multiprocessing.get_context(method)
                achar.pickle.dumps(Job)
                with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                    def send():
                        sent = achar.pickle.dumps(Job())
                        value, classes, back = pool.submit(serve, sent).result()
                        assert type(pickle.loads(back)) is Job
                        return value, classes
                    assert send() == send() == (2, 1)
                    Job.rate = 3
                    assert send() == send() == (3, 1)
                    SCALE = 10
                    assert send() == (30, 1)
                    Job.run = lambda self: "edited"
                    assert send() == ("edited", 1)
                    Job.run = original
        """
    )


def test_a_class_whose_data_changed_between_two_files_is_two_classes(run_script):
    run_script(
        """
        import achar, numpy as np
        class Table:
            array, rows = np.zeros(3_000_000), [0] * 30_000
        achar.save(Table, "0.npz"), achar.save(Table, "1.npz")
        Table.array[-1] = 1
        achar.save(Table, "2.npz")
        Table.rows[-1] = 1
        achar.save(Table, "3.npz")
        """
    )
    run_script(
        """
        import achar
        loaded = [achar.load(f"{number}.npz", trust=True) for number in range(4)]
        assert [cls.array[-1] + cls.rows[-1] for cls in loaded] == [0, 0, 1, 2]
        assert loaded[0] is loaded[1]
        """
    )


def test_two_files_give_one_class(run_script):
    run_script(SCRIPT + SAVE + "achar.save([Settings(1)], 'other.npz')")
    run_script(
        """
        import achar, concurrent.futures
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            runs = list(pool.map(lambda _: achar.load("run.npz", trust=True), range(8)))
        assert len({type(run) for run in runs}) == 1 and {run.step() for run in runs} == {1}
        assert type(achar.load("other.npz", trust=True)[0]) is type(runs[0].parts[1])
        """
    )


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_loaded_class_goes_on_to_workers(run_script, method):
    run_script(SCRIPT + SAVE)
    run_script(
        f"""
        import achar, multiprocessing

        def work(trainer):
            return trainer.report(), trainer.parts, trainer.step

        if __name__ == "__main__":
            trainer = achar.load("run.npz", trust=True)
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                report, parts, step = pool.apply_async(work, (trainer,)).get(60)
            assert (report, parts, step()) == (12, trainer.parts, 1)
            assert type(step.__self__) is type(trainer)
        """
    )


def test_what_a_spawned_worker_saves_loads_anywhere(run_script):
    spawn = """
        import achar, multiprocessing
        def work(): achar.save(Trainer(), "run.npz")
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=work)
            worker.start()
            worker.join()
            assert type(achar.load("run.npz", trust=True)) is Trainer
    """
    run_script(SCRIPT + textwrap.dedent(spawn))
    run_script(
        """
        import achar
        trainer = achar.load("run.npz", trust=True)
        assert (trainer.report(), type(trainer).__module__) == (12, "__main__")
        """
    )


def test_rename_follows_a_scripts_code_into_a_module(run_script, write_module):
    run_script(SCRIPT + "import achar\nachar.save((Trainer(), logged), 'run.npz')")
    write_module("moved.py", "class Coach:\n    def step(self): return 5\ndef logged(): pass")
    run_script(
        """
        import achar, moved, pytest
        def load(**options): return achar.load("run.npz", trust=True, **options)
        names = {"__main__.Trainer": "moved.Coach", "__main__": "moved"}
        trainer, logged = load(rename=names)
        assert (type(trainer), logged, trainer.momentum) == (moved.Coach, moved.logged, 0.8)
        assert load(rename=names, code="saved")[0].step() == 1
        class Tutor: pass
        assert type(load(rename={"__main__.Trainer": "__main__.Tutor"})[0]) is Tutor
        with pytest.raises(achar.LoadError, match="sends __main__.Trainer to moved.Absent"):
            load(rename={"__main__.Trainer": "moved.Absent"})
        """
    )


def test_a_sentinel_in_the_scripts_class_is_the_scripts_own(run_script):
    script = "import achar\nclass Meter:\n    EMPTY = object()\n"
    run_script(script + "achar.save([Meter.EMPTY], 'run.npz')")
    run_script(script + "assert achar.load('run.npz', trust=True) == [Meter.EMPTY]")
