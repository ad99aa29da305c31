"""What a `Run` restores, what it leaves alone, and what it refuses."""

# Scripts are easier to compare with one statement to a line.
# ruff: noqa: E501

import textwrap

import numpy as np
import pytest
from scripts import Script


def script_of(tmp_path, set_up, body, result, options="", **more):
    lines = [
        "import collections, dataclasses, enum, random, numpy as np",
        "random.seed(0), np.random.seed(0)",
        textwrap.dedent(set_up),
        f'run = achar.Run("saved", every_steps=2, {options})',
        "for epoch in run.loop(range(3)):",
        "    for i in run.loop(range(7)):",
        textwrap.indent(textwrap.dedent(body), " " * 8),
        "        tick()",
        f"print({result})",
    ]
    return Script(tmp_path, "\n".join(lines), **more)


RESTORED = {
    "containers in place": (
        "a, b, c, d = [], {}, set(), collections.deque(maxlen=3); held = (a, b, c, d); add = a.append",
        "add(i); b[epoch, i] = b.pop((0, i), 1); c.add(i * epoch); d.append(random.random())",
        "held, held[0] is a",
    ),
    "the order of sets": (
        "pool, grown, names, kept = set(range(300)), set(), set(), []; key = lambda: random.randrange(-2, 999)",
        "pool -= set(random.sample(list(pool), 12)); pool.add(key()); grown.add((key(), -1 - i % 2))\n"
        "kept.append([{key() for _ in range(9)}, frozenset(key() for _ in range(9))]); kept[0][0].add(key())\n"
        "kept.append([pool.pop(), kept[0][0].pop()]); names.add(f'name {i}')",
        "pool, grown, kept, sorted(names), 'name 3' in names",
    ),
    "sets in cycles": (
        "class Peer: pass\npeers = []",
        "peer = Peer(); peer.near = {peer, *peers}; peers.append(peer)",
        "[(len(peer.near), peer in peer.near) for peer in peers]",
    ),
    "a view of a dict, and a cached function that draws nothing": (
        "import functools; table = {'a': 0}; items = table.items(); square = functools.cache(lambda n: n * n)",
        "table['a'] += square(i)",
        "items",
    ),
    "subclasses of containers": (
        "counts, lists = collections.Counter(), collections.defaultdict(list)\n"
        "recent = collections.OrderedDict.fromkeys(range(7))",
        "counts[i % 3] += 1; lists[epoch].append(i); recent.move_to_end(random.randrange(7))",
        "counts, lists, recent, lists['new']",
    ),
    "views and aliases": (
        "data = np.arange(40.0); head, batch = data[:5], data[:2]; w = v = np.zeros(2)",
        "head += 1; batch = data[i : i + 2]; batch *= 1.5; w = v = w + batch",
        "data.tolist(), w is v, w, np.shares_memory(batch, data)",
    ),
    "swapped buffers": (
        "old, new = np.zeros(3), np.ones(3); both = [old, new]",
        "new += old + i; old, new = new, old",
        "both, both[0] is old",
    ),
    "generators": (
        "a, b, c = np.random.default_rng(1), np.random.RandomState(2), random.Random(3); total = 0",
        "total += a.random() + b.normal() + c.gauss(0, 1) + a.spawn(1)[0].random()\n"
        "if i == 3: a = np.random.default_rng(epoch)",
        "total",
    ),
    "the script's classes": (
        """
        class Mode(enum.Enum):
            A, B = 1, 2
        @dataclasses.dataclass(frozen=True, slots=True)
        class Point:
            x: float
        class Meter:
            made = 0
            def __init__(self):
                Meter.made += 1
                self.points, self.mode, self.gone = [], Mode.A, 1
        meters = [Meter()]
        """,
        """
        meters[-1].points.append(Point(random.random()))
        meters[0].mode = Mode.B
        vars(meters[0]).pop("gone", None)
        if i == 4: meters.append(Meter())
        """,
        "Meter.made, [vars(meter) for meter in meters], type(meters[2]) is Meter",
    ),
    "cells, defaults and function attributes": (
        """
        def counter():
            count = 0
            def bump(seen=[]):
                nonlocal count
                count += 1
                seen.append(count)
                bump.calls = len(seen)
                return sum(seen)
            return bump
        bump = counter()
        """,
        "last = bump()",
        "last, bump.calls",
    ),
    "functions made in the loop": (
        "def times(n):\n    return lambda x: n * x + epoch\nmade = []",
        "made += [times(i), lambda x, i=i: x + i]",
        "[f(2) for f in made]",
    ),
    "a state_dict written by hand": (
        """
        class Schedule:
            def __init__(self): self.at, self.forgotten = 0, 0
            def state_dict(self): return {"at": self.at}
            def load_state_dict(self, state): self.at = state["at"]
        schedule = Schedule()
        """,
        "schedule.at += 1; schedule.forgotten += 2",
        "vars(schedule)",
    ),
    "a dict keyed by id": (
        "weights = [np.ones(2), np.zeros(2)]; fixed = {id(w): w.copy() for w in weights}; late = {}",
        "for w in weights: fixed[id(w)] += i; late[id(w)] = late.get(id(w), 0) + i",
        "[(fixed[id(w)], late[id(w)]) for w in weights]",
    ),
    "an estimator": (
        "from sklearn.linear_model import SGDRegressor\nmodel = SGDRegressor(random_state=np.random.RandomState(0))",
        "model.partial_fit(np.random.rand(4, 2), np.random.rand(4))",
        "model.coef_.tolist(), model.t_",
    ),
    "a frame": (
        "import pandas as pd\ntable, rows = pd.DataFrame({'a': np.arange(9.0)}), pd.DataFrame({'b': [1.0, 2]})",
        "table.loc[i, 'a'] += rows['b'].sum()",
        "table['a'].tolist()",
        "trust=True",
    ),
    "many tiny arrays": (
        "buffer = collections.deque(maxlen=2500)",
        "buffer.extend((np.random.rand(2), i) for _ in range(300)); buffer[0][0][0] += 1",
        "sum(array.sum() + i for array, i in buffer)",
    ),
    "a file being read": (
        "open('data', 'wb').write(bytes(range(99))); file, total = open('data', 'rb'), 0",
        "total += file.read(2)[0]",
        "total",
    ),
    "services and unused iterators": (
        "import logging, threading, time\nlog, lock, began = logging.getLogger(), threading.Lock(), time.time()\n"
        "peek = iter([1, 2]); first = next(peek); total = 0",
        "with lock, open('/dev/null', 'w') as file: total += first + i\npairs = zip('ab', 'cd'); list(pairs)",
        "total",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", RESTORED)
def test_is_restored(tmp_path, name):
    script_of(tmp_path, *RESTORED[name]).check(kills=2)


def test_locals_and_cells_of_running_functions(tmp_path):
    Script(
        tmp_path,
        """
        class Trainer:
            def fit(self, run, *, scale=2):
                settings = locals()
                self.history, best = [], None
                rate = lambda: scale / (epoch + 1)
                for epoch in run.loop(range(4)):
                    self.history.append(self.one_epoch(run, rate))
                    best = max(best or 0, self.history[-1])
                return self.history, best, settings["scale"]

            def one_epoch(self, run, rate):
                total, seen = 0, []
                for i in run.loop(range(7)):
                    def closure():
                        return rate() * i
                    seen.append(closure())
                    total += sum(seen)
                    tick()
                return total

        print(Trainer().fit(achar.Run("saved", every_steps=2)))
        """,
    ).check()


def test_other_modules_of_the_project(tmp_path):
    modules = {
        "stats.py": "calls, seen = 0, []\ndef bump():\n    global calls\n    calls += 1\n",
        "plain.py": "calls = 0\ndef bump():\n    global calls\n    calls += 1\n",
        "late.py": "total = 0\ndef add(n):\n    global total\n    total += n\n    return total\n",
    }
    body = "stats.bump(); plain.bump(); stats.seen.append(i)\nfrom late import add\nlast = add(i)"
    result = "stats.calls, stats.seen, plain.calls, last"
    script_of(tmp_path, "import stats, plain", body, result, modules=modules).check()


def test_an_unseeded_set_up_gets_the_saved_values(tmp_path):
    set_up = "rng = np.random.default_rng(); weights = rng.random(9); first = rng.random()"
    body = "weights += rng.random(9); print(epoch, i, weights.sum(), flush=True)"
    script = script_of(tmp_path, set_up, body, "")
    script.kill(6)
    before = script.stdout.splitlines()
    assert script.finish().splitlines()[:2] == before[4:]
    assert script.stderr.endswith("new in this start: first\n")


@pytest.mark.parametrize(
    ("set_up", "body", "words"),
    [
        ("items = iter(range(99))", "next(items)", ["items:", "run.stream"]),
        ("items = (n for n in range(99))", "next(items)", ["items:", "run.stream"]),
        ("class A: pass\na = A(); a.it = iter([1] * 99)", "next(a.it)", ["a.it:", "exclude="]),
        ("import zlib; packer = zlib.compressobj()", "packer.compress(b'a')", ["packer:"]),
        ("import ipaddress; seen = []", "seen.append(ipaddress.ip_network('10.0.0.0/8'))",
         ["seen:", "trust=['ipaddress.IPv4Network']"]),
    ],
)  # fmt: skip
def test_what_cannot_be_restored_raises_early(tmp_path, set_up, body, words):
    script = script_of(tmp_path, set_up, body, "")
    error = script.fail()
    assert error.startswith("achar.SaveError") and all(word in error for word in words), error
    assert script.ticks <= 1


@pytest.mark.parametrize(
    ("set_up", "body", "words"),
    [
        ("import gzip; log = gzip.open('log.gz', 'wt')", "print(i, file=log)", "log: text that"),
        ("import functools; f = functools.cache(lambda n: random.random())", "f(i)", "f: its func"),
    ],
)
def test_state_that_a_library_hides_is_refused(tmp_path, set_up, body, words):
    script = script_of(tmp_path, set_up, body, "")
    assert words in script.fail() and script.ticks <= 1


def test_trust_builds_a_library_object_anew(tmp_path):
    body = "seen.append(ipaddress.ip_network(f'10.{i}.0.0/16'))"
    options = "trust=['ipaddress.IPv4Network']"
    script = script_of(tmp_path, "import ipaddress; seen = []", body, "seen", options).check()
    script.edit(options, "")
    assert "UntrustedError" in script.fail()


def test_include_and_exclude(tmp_path):
    set_up = "ids = iter(range(99)); kept = skipped = 0; box = {'a': 0, 'b': 0}"
    body = "next(ids); kept += 1; skipped += 1; box['a'] += 1; box['b'] += 1"
    script = script_of(
        tmp_path, set_up, body, "kept, skipped, box", "exclude=['i?s', 'sk*', 'box.b']"
    )
    script.kill(11)
    assert script.finish() == "21 11 {'a': 21, 'b': 11}\n"
    script.edit("exclude=['i?s', 'sk*', 'box.b']", "include=['kept', 'epoch'], resume='never'")
    script.kill(11)
    script.edit("resume='never'", "")
    assert script.finish() == "21 11 {'a': 11, 'b': 11}\n"
    script.edit("'kept',", "'kpet',")
    assert "'kpet', which matches no variable" in script.fail()


def test_unchanged_text_and_data_are_not_stored(tmp_path):
    set_up = "token, data, weights = 'made-up-' + 'secret', np.ones(1 << 20), np.zeros(3)"
    script_of(tmp_path, set_up, "weights += 1", "").finish()
    for path in (tmp_path / "saved").glob("*.npz"):
        assert b"made-up-secret" not in path.read_bytes()
        assert path.stat().st_size < 100_000
    assert np.load(tmp_path / "saved" / "step-000000021.npz")["weights"].tolist() == [21] * 3


class TestAnotherSetUp:
    SET_UP = """
        class Optimizer:
            def __init__(self, rate): self.rate, self.total = rate, 0
        optimizer, data, SCALE = Optimizer(0.5), np.arange(20), 1
        """

    def killed(self, tmp_path, options=""):
        body = "optimizer.total += SCALE * optimizer.rate * data[1]"
        script = script_of(tmp_path, self.SET_UP, body, "optimizer.total", options)
        script.kill(11)
        return script

    def test_a_new_setting_takes_effect_and_is_listed(self, tmp_path):
        script = self.killed(tmp_path)
        script.edit("np.arange(20), 1", "np.arange(20), 3")
        assert script.finish() == f"{5 + 11 * 1.5}\n"
        assert "at step 10" in script.stderr and script.stderr.endswith(": SCALE\n")

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ("Optimizer(0.5)", "Optimizer(1.0)", "optimizer.rate was 0.5 and is 1.0"),
            ("np.arange(20)", "np.arange(20) * 2", "the data in data is different"),
        ],
    )
    @pytest.mark.parametrize(("choice", "total"), [("current", 16.0), ("saved", 10.5)])
    def test_a_conflict_needs_a_choice(self, tmp_path, old, new, message, choice, total):
        script = self.killed(tmp_path)
        script.edit(old, new)
        assert message in script.fail()
        script.edit("every_steps=2,", f"every_steps=2, on_change={choice!r},")
        script.kill(5)
        assert script.finish() == f"{total}\n"

    def test_a_finished_run_refuses_another_command_line(self, tmp_path):
        script = self.killed(tmp_path)
        assert script.finish("--quiet") == script.finish("--quiet") == "10.5\n"
        assert "another command line" in script.fail("--rate=3")
