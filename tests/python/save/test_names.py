"""The names that arrays get in an archive, and what a save takes in through code."""

import collections
import dataclasses
import warnings

import numpy as np
import pytest
from walk_samples import Plain, Slotted

import achar


@pytest.fixture
def names(tmp_path):
    """Saves an object, and returns the names that NumPy sees and all that achar does."""

    def save(obj):
        achar.save(obj, tmp_path / "a.npz", durable=False)
        with np.load(tmp_path / "a.npz") as members, achar.open(tmp_path / "a.npz") as archive:
            return sorted(n for n in members if not n.startswith("__achar__/")), sorted(archive)

    return save


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    first: object
    second: object


def array():
    return np.arange(3)


@pytest.mark.parametrize(
    ("obj", "name"),
    [
        (array(), "arr_0"),
        ({"a": [0, {7: array()}]}, "a.1.7"),
        (Plain(inner=Slotted(array())), "inner.content"),
        ({np.int64(7): {2**64: {np.uint8(3): array()}}}, f"7.{2**64}.3"),
        ({np.True_: {True: {10**5000: {np.timedelta64(5, "s"): array()}}}}, "0.0.0.0"),
        (Frozen(0, {"a": Frozen(array(), 0)}), "second.a.first"),
        ({"x": 0, (1, 2): array()}, "1"),
        (collections.OrderedDict(a=collections.deque([array()])), "a.0"),
        ({"a/b%": array()}, "a%2Fb%25"),
    ],
)
def test_a_name_is_the_path(names, obj, name):
    assert names(obj) == ([name], [name])


def test_naming_the_fields_of_a_frozen_dataclass_changes_nothing_that_loads(tmp_path):
    achar.save(Frozen(shared := [1], shared), tmp_path / "a.npz")
    loaded = achar.load(tmp_path / "a.npz", trust=[f"{__name__}.Frozen"])
    assert loaded == Frozen([1], [1]) and loaded.first is loaded.second


def test_the_shortest_route_names_a_holder_whichever_was_met_first(names):
    holder = Plain(w=array())
    assert names({"log": [{"source": holder}], "model": holder})[1] == ["model.w"]


def test_a_route_through_code_loses(names):
    holder = Plain(w=array())
    assert names({"f": lambda: holder, "a": [[[[holder]]]]})[1] == ["a.0.0.0.0.w"]
    assert names({"f": lambda: holder})[1] == ["f.<closure>.holder.w"]


def test_each_direct_reference_is_a_name_of_one_member(names):
    shared = array()
    assert names({"deep": [shared], "top": shared}) == (["top"], ["deep.0", "top"])


def test_a_long_name_keeps_its_tail(names):
    chain = {"end": array()}
    for _ in range(50_000):
        chain = {"é": chain}
    (name,), _ = names(chain)
    assert name.endswith("é.é.end")
    assert 1000 < len(name.encode()) <= 1024


@pytest.mark.parametrize(
    "make", [lambda: np.zeros(70_000_000, "u1"), lambda: [bytes(700) for _ in range(100_000)]]
)
def test_a_large_capture_is_reported_unless_it_is_wanted(tmp_path, make):
    data, path = make(), tmp_path / "a.npz"
    with pytest.warns(UserWarning, match=r"7\d MB.*obj\['f'\]\.<closure>\.data"):
        achar.save({"f": lambda: data}, path, durable=False)
    with warnings.catch_warnings(action="error"):
        achar.save({"f": lambda: data, "data": data}, path, durable=False)
        achar.save({"f": lambda: data}, path, durable=False, external={"data": data})
    assert path.stat().st_size < 100_000
    assert achar.load(path, trust=True, external={"data": None})["f"]() is None
    with pytest.raises(achar.LoadError, match="pass external="):
        achar.load(path, trust=True)
