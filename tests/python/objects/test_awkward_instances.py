"""Instances that the standard pickler writes and then cannot read back, or reads back changed."""

import collections
import enum
import pickle
import random

import pytest

import achar.pickle


class Delegating:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Guarded(Delegating):
    def __getattr__(self, name):
        if name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)


class Clipping:
    """It hands its pickling to what it wraps, as LARC and its many copies do."""

    def __init__(self, inner, limit):
        self.inner, self.limit = inner, limit

    def __getstate__(self):
        return self.inner.__getstate__()

    def __setstate__(self, state):
        self.inner.__setstate__(state)


class DelegatingClipping(Clipping, Delegating):
    pass


class Reopening(Clipping):
    def __setstate__(self, state):
        self.open()
        self.inner.setstate(state)

    def open(self):
        self.inner, self.limit = random.Random(), "reopened"


class Length(float):
    def __new__(cls, value, unit):
        length = super().__new__(cls, value)
        length.unit = unit
        return length


class Vector(tuple):
    def __new__(cls, *items):
        return super().__new__(cls, items)


class Groups(collections.defaultdict):
    def __init__(self, title="groups"):
        super().__init__(list)
        self.title = title


class Recent(collections.OrderedDict):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        if len(self) > self.limit:
            self.popitem(last=False)


class Window(collections.deque):
    def __init__(self, size):
        super().__init__(maxlen=size)


class Options(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Frozen:
    __slots__ = ("value",)

    def __init__(self, value):
        object.__setattr__(self, "value", value)

    def __setattr__(self, name, value):
        raise AttributeError("frozen")


class Town:
    def __init__(self, name):
        self.name = name

    def __hash__(self):
        return hash(self.name)


class Towns(set):
    pass


class Marker(enum.Enum):
    UNIQUE = object()
    MISSING = float("nan")


@pytest.fixture(params=["archive", 2, 5])
def copied(request, tmp_path):
    def through_archive(obj):
        achar.save(obj, tmp_path / "saved.npz")
        return achar.load(tmp_path / "saved.npz", trust=True)

    if request.param == "archive":
        return through_archive
    return lambda obj: pickle.loads(achar.pickle.dumps(obj, request.param))


def test_hooks_do_not_run_before_the_attributes_are_there(copied):
    recent = Recent(2)
    recent.update(b=1, a=2)
    wrapper, recent, frozen = copied((Delegating([1, 1]), recent, Frozen(3)))
    assert (wrapper.count(1), frozen.value) == (2, 3)
    recent["c"] = 3
    assert list(recent.items()) == [("a", 2), ("c", 3)]


@pytest.mark.parametrize(
    ("cls", "limit"), [(Clipping, 5), (DelegatingClipping, 5), (Reopening, "reopened")]
)
def test_a_wrapper_whose_state_is_that_of_its_part(copied, cls, limit):
    wrapper = copied(cls(random.Random(1), 5))
    assert (wrapper.inner.random(), wrapper.limit) == (random.Random(1).random(), limit)


def test_a_constructor_with_arguments_of_its_own(copied):
    groups, window = Groups("by size"), Window(2)
    groups[1].append(groups)
    window.extend("abc")
    length, vector, groups, window = copied((Length(2, "m"), Vector(1, 2), groups, window))
    assert (length, length.unit, vector, type(vector)) == (2, "m", (1, 2), Vector)
    assert groups.title == "by size" and groups[1][0] is groups and groups[2] == []
    assert (list(window), window.maxlen) == (["b", "c"], 2)


def test_a_dict_that_is_its_own_attributes(copied):
    options = copied(Options(rate=1))
    options.depth = 2
    assert options == {"rate": 1, "depth": 2}


@pytest.mark.parametrize("kind", [set, frozenset, Towns])
def test_any_set_may_be_in_a_cycle(copied, kind):
    town = Town("a")
    town.near = kind([town])
    town = copied(town)
    assert town in town.near and type(town.near) is kind


def test_members_whose_values_have_no_equal_copy(copied):
    assert copied(list(Marker)) == list(Marker)


def test_a_class_that_pickle_reads_back_is_left_to_it():
    sound = Guarded([1]), Towns([Town("a")]), collections.Counter("aab")
    assert b"achar" not in achar.pickle.dumps(sound)
