"""Sets of objects that refer to each other: the digest follows the graph's shape, and only that."""

import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import achar
from achar import fingerprint


class Node:
    def __init__(self):
        self.links = set()


def graph(size, edges, seed, *, directed=False):
    """The set of all nodes, placed in memory, and so in each set, as `seed` has it."""
    nodes = [Node() for _ in range(size)]
    random.Random(seed).shuffle(nodes)
    for a, b in edges:
        nodes[a].links.add(nodes[b])
        if not directed:
            nodes[b].links.add(nodes[a])
    return set(nodes)


def rings(*sizes):
    starts = itertools.accumulate(sizes, initial=0)
    return [(s + n, s + (n + 1) % k) for s, k in zip(starts, sizes, strict=False) for n in range(k)]


def torus(*steps):
    cells = itertools.product(range(4), range(4), steps)
    return [(4 * x + y, (x + dx) % 4 * 4 + (y + dy) % 4) for x, y, (dx, dy) in cells]


def complement(size, edges):
    absent = {frozenset(edge) for edge in edges}
    return [pair for pair in itertools.combinations(range(size), 2) if set(pair) not in absent]


# Counting neighbours cannot tell apart those of one size.
SHAPES = {
    "a ring of twelve": (12, rings(12)),
    "two rings of six": (12, rings(6, 6)),
    "a ring and two triangles": (12, rings(6, 3, 3)),
    "the opposite of that": (12, complement(12, rings(6, 3, 3))),
    "the opposite of two rings": (12, complement(12, rings(6, 6))),
    "the rook's graph": (16, torus((0, 1), (0, 2), (1, 0), (2, 0))),
    "the Shrikhande graph": (16, torus((0, 1), (1, 0), (1, 1))),
    "all linked": (20, complement(20, [])),
    "a long ring": (500, rings(500)),
    "none linked": (5000, []),
    "a tree": (1023, [(n, (n - 1) // 2) for n in range(1, 1023)]),
}


def test_each_shape_has_one_digest_of_its_own():
    digests = {
        name: {fingerprint(graph(*shape, seed)) for seed in range(5)}
        for name, shape in SHAPES.items()
    }
    assert {name: len(found) for name, found in digests.items()} == dict.fromkeys(SHAPES, 1)
    assert len(set.union(*digests.values())) == len(SHAPES)


def test_there_are_as_many_digests_as_graphs():
    def digests(size, pairs, **options):
        choices = itertools.product((False, True), repeat=len(pairs))
        return {
            fingerprint(graph(size, itertools.compress(pairs, chosen), seed, **options))
            for seed, chosen in enumerate(choices)
        }

    # The numbers of unlabelled graphs on five nodes, and of relations on three.
    assert len(digests(5, list(itertools.combinations(range(5), 2)))) == 34
    assert len(digests(3, list(itertools.product(range(3), repeat=2)), directed=True)) == 104


@given(
    st.integers(2, 24).flatmap(
        lambda n: st.lists(st.permutations(range(n)), min_size=1, max_size=3)
    )
)
def test_regular_graphs_have_one_digest(permutations):
    edges = [edge for permutation in permutations for edge in enumerate(permutation)]
    size = len(permutations[0])
    assert len({fingerprint(graph(size, edges, seed, directed=True)) for seed in range(3)}) == 1


def test_what_else_holds_a_member_tells_it_apart():
    def build(seed, chosen):
        members = [Node() for _ in range(6)]
        random.Random(seed).shuffle(members)
        return set(members), [members[at] for at in chosen]

    assert len({fingerprint(build(seed, [0, 1, 0])) for seed in range(8)}) == 1
    assert fingerprint(build(0, [0, 1, 0])) != fingerprint(build(0, [0, 1, 1]))


def test_equal_tuples_in_sets_may_be_one_object_or_several():
    def build(seed):
        choose = random.Random(seed).choice
        pairs = [(Node(), n % 2) for n in range(6)]
        return set(pairs), {frozenset([choose([pair, (*pair,)])]) for pair in pairs[:4]}

    assert len({fingerprint(build(seed)) for seed in range(8)}) == 1


@pytest.mark.parametrize("base", [set, frozenset])
def test_the_order_in_a_subclass_does_not_count(base):
    cls = type("Tags", (base,), {})
    assert list(cls([0, 8])) != list(cls([8, 0]))
    assert fingerprint(cls([0, 8])) == fingerprint(cls([8, 0])) != fingerprint(cls([0, 16]))


class Keyed:
    def __init__(self, name):
        self.name, self.friends = name, {}

    def __hash__(self):
        return hash(self.name)


def test_keys_in_a_cycle_count_in_their_place():
    def build(order):
        first, second = Keyed("a"), Keyed("b")
        second.friends = {frozenset([first]): 0}
        first.friends = dict([(first, 1), (second, 2)][::order])
        return first

    assert fingerprint(build(1)) == fingerprint(build(1)) != fingerprint(build(-1))


def test_a_set_with_no_order_in_reach_raises_with_its_path():
    with pytest.raises(achar.SaveError, match="so alike") as caught:
        fingerprint({"crowd": graph(260, complement(260, []), 0)})
    assert caught.value.path == "obj['crowd']"
