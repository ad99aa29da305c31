"""A restored set goes on as the saved one would have."""

import random

import pytest

from achar._state.sets import contents_of, fill_set, frozen_set


def change(members, chance):
    def some():
        return {chance.randrange(-3, 400) * 8 for _ in range(chance.choice([1, 3, 50]))}

    apply = chance.choice([set.update, set.difference_update, set.symmetric_difference_update])
    apply(members, some())
    return members.pop() if members and chance.random() < 0.3 else None


@pytest.mark.parametrize("seed", range(20))
def test_the_order_survives_later_changes(seed):
    saved, chance = set(), random.Random(seed)
    for _ in range(seed * 3):
        change(saved, chance)
    restored = fill_set({"stale"}, contents_of(saved))
    assert list(frozen_set(contents_of(frozen := frozenset(saved)))) == list(frozen)
    for step in range(50):
        assert change(restored, random.Random(step)) == change(saved, random.Random(step))
        assert list(restored) == list(saved)


def test_members_that_hash_otherwise_are_found():
    _, layout = contents_of(set(range(40)))
    names = tuple(map(str, range(40)))
    assert all(name in fill_set(set(), (names, layout)) for name in names)
    assert frozenset(names) == frozen_set((names, layout))


@pytest.mark.parametrize("slots", [b"\1", b"\1" + b"\2" * 7, b"\1" + bytes(8), b"\1\1" + bytes(6)])
def test_an_impossible_layout_is_refused(slots):
    with pytest.raises(ValueError, match="not the layout of a set"):
        fill_set(set(), ((0,), (slots, 0)))
