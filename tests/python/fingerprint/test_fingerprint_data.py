"""Fingerprints of data: pinned digests, what counts, and what does not."""

import collections
import copy
import datetime
import decimal
import fractions
import io
import math
import pathlib
import re
import struct
import threading
import uuid
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

import achar
from achar import fingerprint

Point = collections.namedtuple("Point", "x y")


class Box:
    def __init__(self, content):
        self.content = content


@pytest.mark.parametrize(
    ("value", "digest"),
    [
        (None, "b74eb4add94c71f406daa6ff1e14b1a1"),
        ([True, False, 0, -1, 128, 2**70, 1.5, -0.0, math.nan], "9ba17de27ae5385ff498270ca9f23872"),
        (("é\ud800", b"\0", bytearray(b"ab"), 1 + 2j), "31836a085ac7f2af4d894a189ceb04ab"),
        ({"a": {1, "b", (2,)}, "c": frozenset("xyz")}, "26f701c600a22bc08b873a9d0c2e6c93"),
        (["long" * 100, tuple(range(100)), list(range(2500))], "7fe2bb268a391cf533266632282f25e0"),
        (np.arange(6, dtype="int16").reshape(2, 3), "22995892ab2947fe653cb0579cdeea32"),
        (np.arange(1_500_000, dtype="float32"), "ec5a89d35a34213fa7a05aa0de3fee72"),
    ],
    ids=range(7),
)
def test_digests_of_plain_data_never_change(value, digest):
    assert fingerprint(value) == digest


def specified_digest(root):
    """The encoding as `encode.c` describes it, with no walk and no pickle."""
    entities = []

    def terms(children, *, unordered):
        spelled = [term(child) for child in children]
        return b"".join(sorted(spelled) if unordered else spelled)

    def term(value):
        kind = type(value)
        if kind in (list, dict, set, bytearray):
            if not any(value is one for one in entities):
                entities.append(value)
            return b"@\4" + struct.pack("<I", [one is value for one in entities].index(True))
        if kind is int:
            size = (~value if value < 0 else value).bit_length() // 8 + 1
            letter, body = b"I", value.to_bytes(size, "little", signed=True)
        elif kind is float:
            letter, body = b"D", struct.pack("<d", math.nan if math.isnan(value) else value)
        elif kind in (str, bytes):
            letter, body = (b"S", value.encode()) if kind is str else (b"B", value)
        elif kind in (tuple, frozenset):
            letter, body = b"UZ"[kind is frozenset :][:1], terms(value, unordered=kind is frozenset)
        else:
            letter, body = str(value)[0].encode(), b""
        if len(body) > 255:
            letter, body = b"#", letter + xxh3_128_digest(body)
        return letter + bytes([len(body)]) + body

    whole = term(root)
    for entity in entities:
        children = [bytes(entity)] if type(entity) is bytearray else list(entity)
        if type(entity) is dict:
            children = [part for pair in entity.items() for part in pair]
        whole += type(entity).__name__[0].encode() + struct.pack("<I", len(children))
        whole += terms(children, unordered=type(entity) is set)
    return xxh3_128_hexdigest(whole)


atoms = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(),
    st.text(min_size=250, max_size=260, alphabet="ab"),
)
keys = st.recursive(
    atoms, lambda inner: st.tuples(inner, inner) | st.frozensets(inner), max_leaves=4
)


def nested(leaves, *more):
    def holders(inner):
        return st.one_of(
            st.lists(inner),
            st.lists(inner).map(tuple),
            st.dictionaries(keys, inner),
            inner.map(lambda shared: [shared, (shared,)]),
            *(inner.map(make) for make in more),
        )

    return st.recursive(leaves, holders, max_leaves=12)


plain = keys | st.sets(keys) | st.binary().map(bytearray)
some_arrays = arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
richer = st.one_of(st.dates(), st.fractions(), st.complex_numbers(), st.uuids(), some_arrays)
anything = nested(
    plain | richer,
    Box,
    lambda value: {Box(value), Box(value), Box(0)},
    lambda value: Point(value, 1),
    lambda value: collections.OrderedDict(key=value),
    lambda value: collections.deque([value]),
)


@given(nested(plain))
def test_the_encoding_is_as_specified(value):
    assert fingerprint(value) == specified_digest(value)


@given(anything)
def test_a_deep_copy_keeps_the_fingerprint(value):
    assert fingerprint(copy.deepcopy(value)) == fingerprint(value)


@given(anything)
def test_a_save_and_load_keeps_the_fingerprint(value):
    file = io.BytesIO()
    achar.save(value, file)
    file.seek(0)
    assert fingerprint(achar.load(file, trust=True)) == fingerprint(value)


def changes_to(value):
    """Each single change that can be made in place, as a function that makes it."""
    kind = type(value)
    if kind in (list, collections.deque, bytearray):
        yield lambda: value.append(0)
        for at, item in enumerate(value):
            yield partial(value.__delitem__, at)
            yield partial(value.__setitem__, at, altered(item))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield partial(value.pop, key)
            yield partial(value.__setitem__, key, altered(item))
    elif kind is set:
        yield lambda: value.add(Box("new"))
        yield from [value.pop][: len(value)]
    elif kind is np.ndarray and value.size:
        flat = value.reshape(-1).view(np.uint8)
        yield lambda: flat.__setitem__(-1, flat[-1] ^ 1)
    if kind is Box:
        yield from changes_to(vars(value))
    elif isinstance(value, dict | list | tuple | set | collections.deque):
        for item in value.values() if isinstance(value, dict) else value:
            yield from changes_to(item)


def altered(value):
    if type(value) is int:
        return value ^ 1
    if type(value) is float and math.isfinite(value):
        return math.nextafter(value, math.inf)
    return value * 2 if type(value) in (str, bytes, tuple) and value else (value,)


@given(anything, st.data())
def test_any_single_change_moves_the_fingerprint_and_is_explained(value, data):
    original, changed = [value], [copy.deepcopy(value)]
    data.draw(st.sampled_from(list(changes_to(changed))))()
    assert fingerprint(changed) != fingerprint(original)
    assert achar.why_different(original, changed)


def test_lookalikes_all_differ():
    values = [
        *(None, False, 0, 0.0, -0.0, 0j, "", b"", bytearray(), (), [], {}, set(), frozenset()),
        *(1, True, 1.0, np.float64(1), np.int64(1), np.array(1), np.array([1]), np.array([1.0])),
        *(decimal.Decimal(1), decimal.Decimal("1.0"), fractions.Fraction(1), "1", b"1", object()),
        *((1, 2), [1, 2], Point(1, 2), {1: 2}, collections.OrderedDict({1: 2}), range(1, 2)),
        *(("ab", "c"), ("a", "bc"), [[2], 3], [[2, 3]], {"a": 1, "b": 2}, {"b": 2, "a": 1}),
        *(Box(1), Box(2), {"content": 1}, np.zeros((0, 2)), np.zeros((2, 0)), 255, -1, 2**64),
    ]
    assert len(set(map(fingerprint, values))) == len(values)


@pytest.mark.parametrize("make", [list, dict, set, bytearray, lambda: Box(0), collections.deque])
def test_sharing_of_what_can_change_counts(make):
    shared = make()
    assert fingerprint([shared, (shared,)]) != fingerprint([make(), (make(),)])


BOX = Box(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: "".join(["long "] * 100),
        lambda: tuple([BOX, 1]),  # noqa: C409
        lambda: frozenset([BOX, 1]),
        lambda: complex("1+2j"),
        lambda: range(5),
        lambda: slice(1, None),
        lambda: Point(1, BOX),
        lambda: datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone(datetime.timedelta(0, 60))),
        lambda: decimal.Decimal("1.5"),
        lambda: fractions.Fraction(1, 3),
        lambda: pathlib.Path("a/b"),
        lambda: uuid.UUID(int=5),
        lambda: re.purge() or re.compile("a+"),
        lambda: BOX.__init__,
        lambda: list[int],
        lambda: np.float32(2),
        lambda: np.dtype(">i4"),
        lambda: np.arange(3),
    ],
)
def test_sharing_of_values_does_not(make):
    shared = make()
    assert fingerprint([shared, shared]) == fingerprint([make(), make()])


def test_who_else_holds_an_object_does_not_count():
    class Peek:
        def __getstate__(self):
            return vars(boxes[0])

    boxes = [Box([1])]
    boxes.append(Peek())
    before = fingerprint(boxes)
    held = vars(boxes[0]), boxes[0].content
    assert fingerprint(boxes) == before
    assert held


def test_every_nan_is_one():
    assert fingerprint(math.nan) == fingerprint(-math.nan) == fingerprint(math.inf - math.inf)


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: (x,), Box, lambda x: {Box(x), Box(1)}])
def test_depth_is_no_limit(wrap):
    def chain(end):
        for _ in range(30_000):
            end = wrap(end)
        return end

    assert fingerprint(chain(0)) == fingerprint(chain(0)) != fingerprint(chain(None))


def test_tuples_shared_many_times_over_are_read_once():
    def tower(top):
        for _ in range(200):
            top = top, top
        return top

    assert fingerprint(tower([1])) != fingerprint(tower([2]))
    assert len(achar.why_different(tower([1]), tower([2]))) == 1


def test_cycles_count_by_their_shape():
    def ring(size):
        cells = [[] for _ in range(size)]
        for at, cell in enumerate(cells):
            cell.append(Point(cells[at - 1], 0))
        return cells[0][0]

    assert fingerprint(ring(2)) == fingerprint(ring(2)) != fingerprint(ring(1))


def test_an_array_is_its_values_however_they_lie(monkeypatch):
    values = np.arange(2_400_000, dtype="float64").reshape(1200, 2000)
    room = np.zeros((1201, 4000))
    room[1:, ::2] = values
    frozen = values.copy()
    frozen.flags.writeable = False
    layouts = values, np.asfortranarray(values), room[1:, ::2], values[::-1].copy()[::-1], frozen
    digests = set(map(fingerprint, layouts))
    monkeypatch.setenv("ACHAR_THREADS", "1")
    assert digests == {fingerprint(values)}
    assert fingerprint([values, values[:2]]) == fingerprint([values, values[:2].copy()])
    assert fingerprint(np.broadcast_to(1.0, (3, 4))) == fingerprint(np.ones((3, 4)))
    values[-1, -1] += 1
    assert fingerprint(values) not in digests


@pytest.mark.parametrize("dtype", [np.dtype("i1, i8, (2,)g", align=True), np.dtype(np.clongdouble)])
def test_padding_does_not_count(dtype):
    def filled(padding, value):
        array = np.full(3 * dtype.itemsize, padding, np.uint8).view(dtype)
        for field in [array[name] for name in dtype.names] if dtype.names else [array]:
            np.add(np.zeros_like(field), value, out=field)
        return array

    assert fingerprint(filled(0, 1)) == fingerprint(filled(255, 1)) != fingerprint(filled(0, 2))


class Table:
    def __init__(self, path):
        self.path, self.rows = path, (row for row in ())

    def __achar_fingerprint__(self):
        return self.path


def test_a_class_says_what_identifies_it():
    class Other(Table):
        pass

    class Vain:
        def __achar_fingerprint__(self):
            return self

    assert fingerprint(Table("a")) == fingerprint(Table("a"))
    assert len({fingerprint(one) for one in (Table("a"), Table("b"), Other("a"), "a")}) == 4
    with pytest.raises(achar.SaveError, match="not the object itself"):
        fingerprint(Vain())


@pytest.mark.parametrize("make", [lambda: (n for n in ()), threading.Thread])
def test_what_cannot_be_hashed_raises_with_its_path(make):
    with pytest.raises(
        achar.SaveError, match=r"cannot fingerprint.*__achar_fingerprint__"
    ) as caught:
        fingerprint({"steps": [0, Box(make())]})
    assert caught.value.path == "obj['steps'][1].content"
