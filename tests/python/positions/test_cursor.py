"""What a cursor skips, records and refuses."""

import io
import itertools
import random

import pytest
from tqdm import tqdm

from achar import LoadError, SaveError
from achar._positions import Cursor


def position_after(iterable, count):
    cursor = Cursor(iterable)
    for _ in range(count):
        next(cursor, None)
    return cursor.position()


def sought(iterable, position):
    cursor = Cursor(iterable)
    cursor.seek(position)
    return cursor


def test_a_longer_range_carries_on_after_the_end():
    position = position_after(enumerate(tqdm(range(3), disable=True)), 4)
    assert list(sought(enumerate(tqdm(range(5), disable=True)), position)) == [(3, 3), (4, 4)]


def test_a_count_goes_on():
    assert next(sought(itertools.count(5, 2), position_after(itertools.count(5, 2), 3))) == 11


def test_an_iterator_that_the_script_holds_moves_too():
    pairs = enumerate("abcd")
    cursor = sought(pairs, position_after(enumerate("abcd"), 2))
    assert any(each is pairs for each in cursor.iterators)
    assert next(pairs) == (2, "c")


def test_a_bar_goes_on_from_the_right_count():
    bar = tqdm(range(9), file=io.StringIO())
    cursor = sought(bar, position_after(tqdm(range(9), file=io.StringIO()), 6))
    assert bar.n == 6
    assert list(cursor) == [6, 7, 8]
    assert (bar.n, bar.iterable) == (9, range(9))


def test_a_list_that_grew_in_the_loop():
    queue = [1, 2]
    cursor = Cursor(queue)
    queue += [3, 4, 5]
    assert list(itertools.islice(cursor, 4)) == [1, 2, 3, 4]
    again = [1, 2]
    resumed = sought(again, cursor.position())
    again[:] = queue
    assert list(resumed) == [5]


def test_an_exact_state_dict_spares_the_replay():
    class Counter:
        at = made = 0

        def state_dict(self):
            return {"at": self.at}

        def load_state_dict(self, state):
            self.at = state["at"]

        def __iter__(self):
            while True:
                self.at, self.made = self.at + 1, self.made + 1
                yield self.at

    counter = Counter()
    assert next(sought(counter, position_after(Counter(), 130))) == 131
    assert counter.made <= 4


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (range(9), range(1, 9), "start and step"),
        (range(9), range(2), "ends before item 3"),
        (range(9), list(range(9)), "was a range and is a sequence"),
        ([1, 2, 3, 4], [1, 2, 3], "length was 4 and is 3"),
        ([1, 2, 3, 4], [4, 3, 2, 1], "other items"),
        (map(abs, [1, 2, 3, 4]), map(abs, [1, 5, 3, 4]), "item 1 is different"),
        (map(abs, [1, 2, 3, 4]), map(abs, [1]), "ends before item 3"),
        (map(abs, [1, 2]), map(abs, [1, 2, 3]), "goes on where it had ended"),
    ],
)
def test_landing_elsewhere_is_an_error(first, second, reason):
    with pytest.raises(LoadError, match=reason):
        sought(second, position_after(first, 3))


def test_a_seek_does_not_go_back():
    cursor = sought(range(9), position_after(range(9), 5))
    with pytest.raises(LoadError, match="cannot go back"):
        cursor.seek(position_after(range(9), 2))


def test_the_body_may_change_an_item():
    cursor = Cursor([at] for at in range(4))
    next(cursor).append(9)
    assert next(sought(([at] for at in range(4)), cursor.position())) == [1]


def test_only_the_states_that_a_replay_needs_are_recorded():
    def notes(fetch, body):
        cursor = Cursor(fetch() for _ in range(50))
        for _ in cursor:
            body()
        return len(cursor.position()["place"]["tape"]["notes"])

    assert notes(int, random.random) == 0
    assert notes(random.random, int) == 1
    assert notes(random.random, random.random) == 50


def test_a_record_that_passes_its_bound_is_refused():
    cursor = Cursor(random.random() for _ in range(30_000))
    for _ in cursor:
        random.random()
    with pytest.raises(SaveError, match="64 MiB.*generator of its own"):
        cursor.position()


def test_an_iterable_that_raised_is_refused():
    cursor = Cursor(map(int, ["1", "x", "3"]))
    with pytest.raises(ValueError, match="invalid literal"):
        list(cursor)
    with pytest.raises(SaveError, match="raised ValueError at item 1"):
        cursor.position()


def test_a_cursor_imports_no_library(run_script):
    run_script("""
        import sys
        from achar import _positions
        _positions.watch()
        cursor = _positions.Cursor(x for x in "ab")
        next(cursor), cursor.position()
        assert not {"numpy", "torch", "tqdm"} & sys.modules.keys()
    """)
