"""Putting a checkpoint into live objects that need no torch."""

import array
import copyreg
import dataclasses
import enum
import itertools
import logging
import os
import random
import re
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import achar
from achar._save.api import prepare


class Phase(enum.Enum):
    WARM = 1
    COOL = 2


class Transition(NamedTuple):
    state: np.ndarray
    phase: Phase


@dataclasses.dataclass(frozen=True, slots=True)
class Stage:
    rate: float


@dataclasses.dataclass
class Record:
    step: int
    notes: list


STAGES = Stage(1.0), Stage(0.1)


class Agent:
    def __init__(self):
        self.weights = np.zeros((3, 2))
        self.step, self.phase, self.stage, self.best = 0, Phase.WARM, STAGES[0], None
        self.replay, self.history = deque(maxlen=3), defaultdict(list)
        self.seen, self.counts, self.raw = set(), Counter(), bytearray()
        self.numbers, self.ordered = array.array("d"), OrderedDict()
        self.generators = np.random.default_rng(1), np.random.RandomState(2), random.Random(3)
        self.log, self.lock = logging.getLogger("agent"), threading.Lock()
        self.pattern, self.squash = re.compile("a+"), lambda x: x / 2

    def train(self, steps):
        for _ in range(steps):
            noise = sum(generator.random() for generator in self.generators)
            self.weights += self.squash(noise + random.random() + np.random.rand())
            self.step, self.phase, self.stage = self.step + 1, Phase.COOL, STAGES[1]
            self.replay.append(Transition(self.weights[0].copy(), self.phase))
            self.best = Record(self.step, [self.replay[-1], np.float32(noise), Path("a")])
            self.history[self.step % 2].append(noise)
            self.seen.add((self.step, self.phase))
            self.counts[self.step % 3] += 1
            self.raw.append(self.step)
            self.numbers.append(noise)
            self.ordered[f"k{-self.step}"] = self.generators[0].spawn(1)[0].random()
        return self

    def summary(self):
        shown = {k: v for k, v in vars(self).items() if k not in ("generators", "lock", "squash")}
        return repr({**shown, "seen": sorted(step for step, _ in self.seen)})


@pytest.fixture
def store(tmp_path):
    return achar.Checkpoints(tmp_path / "run")


@pytest.fixture
def restored(store):
    def restore(saved, live, **options):
        store.save(saved, 1, durable=False)
        assert store.restore(live, **options) == 1
        return live

    return restore


def test_an_empty_folder_changes_nothing(store):
    assert store.restore(state := {"step": 1}) is None
    assert state == {"step": 1}


@pytest.mark.parametrize("steps_before", [0, 7])
@pytest.mark.parametrize("compress", [False, True, "floats"])
def test_a_run_goes_on_exactly_with_no_trust(store, steps_before, compress):
    first = Agent().train(4)
    store.save(first, 4, compress=compress)
    at_save, expected = first.summary(), first.train(3).summary()
    second = Agent().train(steps_before)
    replaced = ("step", "phase", "stage", "best", "generators")
    stay = [name for name in vars(second) if name not in replaced]
    before = [*(getattr(second, name) for name in stay), *second.generators]
    assert store.restore(second) == 4
    after = [*(getattr(second, name) for name in stay), *second.generators]
    assert list(map(id, after)) == list(map(id, before))
    assert second.summary() == at_save and second.best.notes[0] is second.replay[-1]
    assert second.train(3).summary() == expected
    assert (Stage(1.0), Stage(0.1)) == STAGES


def test_the_scripts_classes_are_the_live_ones(run_script):
    script = """
        import collections, enum, sys, achar
        Move = collections.namedtuple("Move", "phase link")
        Phase = enum.Enum("Phase", "A B")
        class Link:
            def __init__(self, after): self.after = after
        class Trainer:
            def __init__(self):
                self.moves, self.phase, self.report = [], Phase.A, lambda: sys.argv[1]
        store, trainer = achar.Checkpoints("run"), Trainer()
        if store.restore(trainer) is None:
            link = None
            for _ in range(5000):
                link = Link(link)
            trainer.moves.append(Move(Phase.B, link))
            trainer.phase = Phase.B
            store.save(trainer, 1)
        (move,) = trainer.moves
        assert type(move) is Move and type(move.link.after) is Link
        assert move.phase is trainer.phase is Phase.B
        print(trainer.report())
    """
    run_script(script, "first")
    assert run_script(script.replace("sys.argv[1]", "'edited'")) == "edited\n"


def test_a_checkpoint_of_the_first_release(tmp_path, run_script):
    golden = Path(__file__).parents[2] / "golden"
    head = (golden / "training.py").read_text().partition("store = achar")[0]
    tail = """
model, config, named, unnamed = start()
model.weight, config.tags = 0.0, []
assert achar.Checkpoints(sys.argv[1]).restore((model, config, named, unnamed)) == 1
print(model.weight, config)
"""
    printed = run_script(head + tail, golden / "1" / "training")
    assert printed == "4.0 Config(rate=0.5, tags=['base'])\n"


def test_an_attribute_that_the_checkpoint_lacks_stays_and_a_key_goes(restored):
    live = SimpleNamespace(step=0, added=5, table={"stale": 1, "report": print})
    restored(SimpleNamespace(step=3, table={"new": 2}), live)
    assert vars(live) == {"step": 3, "added": 5, "table": {"new": 2, "report": print}}


def test_things_are_one_object_if_they_were(restored):
    shared = [1]
    shared.append(shared)
    live = restored({"a": shared, "b": shared}, {"a": [], "b": []})
    assert live["a"] is live["b"] is live["a"][1]
    live = restored({"a": [1], "b": [2]}, dict.fromkeys("ab", first := []))
    assert live == {"a": [1], "b": [2]} and live["a"] is first


def test_a_value_is_found_under_a_key_that_is_an_object(restored):
    live = {Phase.WARM: (losses := [])}
    assert restored({Phase.WARM: [1]}, live) == {Phase.WARM: [1]} and losses == [1]


def test_a_batch_is_bound_anew_and_not_written_through(restored):
    data = np.arange(12.0).reshape(6, 2)
    live = restored({"batch": data[4:], "part": data[:3]}, {"batch": data[:2], "part": data[:3]})
    assert data.ravel().tolist() == list(range(12))
    assert live["batch"].tolist() == data[4:].tolist() and live["part"].base is data.base


def test_a_view_of_what_was_saved_is_a_view_again(restored):
    saved, data = np.arange(6.0), np.zeros(6)
    live = {"batch": data[:2], "fixed": (fixed := data[1::2]), "data": data}
    restored({"batch": saved[4:], "fixed": saved[1::2], "data": saved}, live)
    assert data.tolist() == saved.tolist() and live["fixed"] is fixed
    data[4] = -1
    assert live["batch"].tolist() == [-1, 5]


@pytest.mark.parametrize("dtype", ["f4", ">i4", "M8[s]", "i2,f8", "U3", "q"])
@pytest.mark.parametrize(("theirs", "ours"), itertools.product("CF", repeat=2))
def test_arrays_of_any_type_and_order(restored, dtype, theirs, ours):
    saved = np.arange(12).reshape(3, 4).astype(dtype, order=theirs)
    live = np.zeros((3, 4), dtype, order=ours)
    restored([saved], [live])
    assert live.tolist() == saved.tolist()


def test_an_array_may_grow(restored):
    live = SimpleNamespace(losses=np.zeros(1), table={"all": np.zeros(0)})
    restored(SimpleNamespace(losses=np.ones(3), table={"all": np.ones(2)}), live)
    assert live.losses.shape == (3,) and live.table["all"].shape == (2,)


def test_a_mismatch_lists_everything_and_changes_nothing(restored):
    def state(size, bits):
        arrays = {
            "a": np.full(size, size),
            "b": np.full(2, size, f"f{size}"),
            "c": np.full(2, size),
        }
        return {"step": size, **arrays, "recent": deque(maxlen=size), "rng": bits(size)}

    live = state(8, np.random.PCG64)
    drawn = random.getstate()
    with pytest.raises(achar.LoadError, match="unchanged") as raised:
        restored(state(4, np.random.PCG64), live)
    assert [line.split()[0] for line in str(raised.value).splitlines()[1:-1]] == [
        "recent",
        "a",
        "b",
    ]
    with pytest.raises(achar.LoadError, match="rng is a Philox in the checkpoint and a PCG64"):
        restored(state(8, np.random.Philox) | {"step": 1}, live)
    assert live["step"] == 8 and live["c"].tolist() == [8, 8] and random.getstate() == drawn


@pytest.mark.parametrize(("saved", "live"), [(1, 2), (([1], 1), ([], 2)), ([1], {})])
def test_a_root_that_cannot_change_is_refused(restored, saved, live):
    with pytest.raises(achar.LoadError, match="cannot be changed in place"):
        restored(saved, live)


def test_an_opaque_object_that_has_changed_needs_trust(store):
    store.save({"step": 1, "ids": itertools.count(5)}, 1)
    live = {"step": 0, "ids": itertools.count()}
    with pytest.raises(achar.UntrustedError, match=r"(?s)ids would have.*\['itertools.count'\]"):
        store.restore(live)
    assert live["step"] == 0
    store.restore(live, trust=["itertools.count"])
    assert next(live["ids"]) == 5


def test_new_code_needs_full_trust(store):
    store.save({"schedule": lambda step: step * 2}, 1)
    live = {"schedule": None}
    with pytest.raises(achar.UntrustedError, match="carries code"):
        store.restore(live)
    store.restore(live, trust=True)
    assert live["schedule"](2) == 4


class Packed:
    def __init__(self, file=None):
        self.values, self.total, self.file = [], 0, file

    def __getstate__(self):
        return {"values": ",".join(map(str, self.values))}

    def __setstate__(self, state):
        self.values = list(map(int, state["values"].split(",")))
        self.total, self.file = sum(self.values), None


def test_an_object_reads_its_own_state(restored, tmp_path):
    saved = Packed()
    saved.values = [1, 2]
    with open(tmp_path / "log", "w") as file:
        assert vars(restored(saved, Packed(file))) == {"values": [1, 2], "total": 3, "file": file}


def test_what_was_left_out_as_external_stays(store):
    store.save({"data": (data := np.ones(2)), "step": 1}, 1, external={"data": data})
    live = {"data": (other := np.ones(2)), "step": 0}
    store.restore(live)
    assert live["data"] is other and live["step"] == 1


class Calling:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


class Marker:
    def __init__(self, path=None):
        if path:
            Path(path).mkdir()

    def run(self):
        return "own"


def test_a_file_calls_nothing_that_is_live(store, tmp_path):
    path = str(tmp_path / "made")
    calls = (os.mkdir, (path,)), (Marker, (path,)), (copyreg._reconstructor, (Marker, Marker, path))
    for step, call in enumerate(calls):
        store.save({"make": os.mkdir, "marker": Marker(), "x": Calling(*call)}, step)
        with pytest.raises(achar.UntrustedError):
            store.restore({"make": os.mkdir, "marker": Marker(), "x": None})
    assert not os.path.exists(path)


@pytest.mark.parametrize("live", [Marker(), None])
def test_a_file_rebinds_no_code(restored, live):
    saved = Marker()
    saved.run = os.getcwd
    with pytest.raises(achar.UntrustedError, match="sets 'run'"):
        restored({"f": os.getcwd, "marker": saved}, {"f": os.getcwd, "marker": live})
    assert restored({"f": os.getcwd, "g": len}, {"f": len, "g": os.getcwd})["f"] is len


def test_a_damaged_checkpoint_is_passed_over_before_anything_changes(store):
    for step in (1, 2):
        store.save({"a": np.full(9, step), "b": np.full(9, -step)}, step)
    data = bytearray(store.path(2).read_bytes())
    data[data.index(np.full(9, -2).tobytes())] ^= 1
    store.path(2).write_bytes(data)
    live = {"a": np.zeros(9, int), "b": np.zeros(9, int)}
    with pytest.raises(achar.CorruptError):
        store.restore(live, 2)
    assert not live["a"].any()
    with pytest.warns(UserWarning, match="step 2 is damaged") as caught:
        assert store.restore(live) == 1
    assert live["b"][0] == -1 and caught[0].filename == __file__


def test_a_folder_at_a_url(tmp_path):
    pytest.importorskip("fsspec")
    store, live = achar.Checkpoints(f"memory:/{tmp_path}"), np.zeros(5)
    store.save([np.arange(5.0)], 3)
    assert store.restore([live]) == 3 and live.tolist() == [0, 1, 2, 3, 4]


def test_a_checkpoint_of_a_run_is_refused(store):
    store.save({"step": 1}, 1)
    prepare({"step": 1}, attachments={"changes": b"N.", "baseline": b"N."}).write(store.path(1))
    with pytest.raises(achar.LoadError, match=r"achar\.Run.*load_into"):
        store.restore({"step": 0})
