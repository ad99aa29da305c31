"""Keys and set members whose hash needs state that a cycle has not delivered yet."""

import pickle

import pytest

import achar
import achar.pickle


def round_trip(obj):
    return pickle.loads(achar.pickle.dumps(obj))


class Town:
    def __init__(self, name):
        self.roads, self.name = None, name

    def __hash__(self):
        return hash(self.name)

    def __eq__(self, other):
        return self.name == other.name


class CopyingTown(Town):
    def __setstate__(self, state):
        self.name, self.roads = state["name"], type(state["roads"])(state["roads"])


class Street:
    """Hashes on its owner, which is loaded last."""

    def __init__(self, town):
        self.town = town

    def __hash__(self):
        return hash(self.town.name)


@pytest.mark.parametrize("town", [Town, CopyingTown])
@pytest.mark.parametrize("container", [set, frozenset, dict.fromkeys])
def test_towns_that_hold_each_other(town, container):
    towns = [town(name) for name in "abcd"]
    for each in towns:
        each.roads = container(towns)
    loaded = round_trip(towns)
    for each in loaded:
        assert {id(other) for other in each.roads} == set(map(id, loaded))
        assert all(Town(name) in each.roads for name in "abcd")


def test_late_keys_keep_their_order_and_values():
    town = Town("a")
    town.roads = {"first": 1, (town, 0): [2], "third": 3, town: 4}
    loaded = round_trip(town)
    assert list(loaded.roads.items()) == [
        ("first", 1),
        ((loaded, 0), [2]),
        ("third", 3),
        (loaded, 4),
    ]


def test_a_key_that_hashes_on_its_unfinished_owner():
    town = Town("a")
    town.roads = {Street(town): "long"}
    loaded = round_trip(town)
    (street,) = loaded.roads
    assert street.town is loaded
    assert loaded.roads[street] == "long"


class Census:
    def __init__(self, towns):
        self.count = len(towns)
        self.towns = towns

    def __reduce__(self):
        return Census, (self.towns,)


def test_a_set_is_not_held_back_from_a_reader_without_need():
    capital, village = Town("capital"), Town("village")
    village.roads, capital.roads = capital, {village}
    capital.census = Census(capital.roads)
    assert round_trip(capital).census.count == 1


def test_a_frozenset_that_cannot_be_built_is_refused():
    street = Street(Town("a"))
    street.crossings = frozenset({street})
    with pytest.raises(achar.SaveError, match=r"obj\.crossings: a member of this frozenset"):
        achar.pickle.dumps(street)
