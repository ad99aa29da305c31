"""The pickle machine against CPython's unpickler."""

import collections
import contextlib
import copyreg
import dataclasses
import gc
import io
import pickle
import pickletools
import sys
import tracemalloc

import data_samples
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import achar
from achar._load.recovery import FileHost
from achar._native.loader import list_imports, run
from achar._trust.gate import Gate
from achar._trust.host import Host, Policy
from achar.pickle import loads

PROTOCOLS = range(6)


@dataclasses.dataclass
class Plain:
    x: object

    class Inner:
        pass


class Guarded:
    """Its state goes past its property and its `__setattr__`."""

    __slots__ = ("__dict__", "slot")
    x = property(lambda self: "from the property", lambda self, value: 1 / 0)

    def __getstate__(self):
        return {"x": 1, 2: 3}, {"slot": 4}


class Keyworded(list):
    def __new__(cls, *, size):
        return super().__new__(cls)

    def __getnewargs_ex__(self):
        return (), {"size": 1}


class Stateful(dict):
    def __getstate__(self):
        return 7

    def __setstate__(self, state):
        self.given = state


def supervised(stream):
    return FileHost("stream", Policy(), lenient=True).run(stream)


def canonical(obj):
    """Equal for objects with the same types, values and sharing."""
    return pickletools.optimize(pickle.dumps(obj, 5))


atoms = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary()
)
keys = st.recursive(atoms, lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2))
values = st.recursive(
    atoms | st.binary().map(bytearray),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.dictionaries(keys, inner, max_size=3),
        st.sets(keys, max_size=3),
        inner.map(Plain),
        inner.map(lambda shared: [shared, shared]),
    ),
    max_leaves=12,
)


@settings(max_examples=60)
@given(values)
def test_random_values_load_as_in_cpython(value):
    for protocol in PROTOCOLS:
        stream = pickle.dumps(value, protocol)
        gate = Gate("stream", frozenset({f"{__name__}.Plain"}))
        for got in (loads(stream), FileHost("stream", gate).run(stream)):
            assert got == value
            assert repr(got) == repr(pickle.loads(stream))


@pytest.mark.parametrize("load", [loads, supervised])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_objects_and_cycles_load_as_in_cpython(protocol, load):
    ring = ([], Plain(None))
    ring[0].append(ring)
    ring[1].x = ring
    keyworded = Keyworded(size=1)
    keyworded.extend(range(1500))
    obj = [ring, Plain.Inner(), keyworded, Stateful(a=1), Guarded(), len, data_samples.standard()]
    stream = pickle.dumps(obj, protocol)
    got, wanted = load(stream), pickle.loads(stream)
    assert canonical(got) == canonical(wanted)
    assert got[0][0][0] is got[0][1].x is got[0]
    assert vars(got[3]) == vars(wanted[3])
    assert (vars(got[4]), got[4].slot) == ({"x": 1, 2: 3}, 4)


def outcome(load, stream):
    try:
        return repr(load(stream))
    except Exception:
        return "refused"


class NoNames(pickle.Unpickler):
    def find_class(self, module, name):
        raise pickle.UnpicklingError


PIECES = [
    *(bytes([code]) for code in b"(012N])}tldaesu\x85\x86\x87\x88\x8f\x90\x91\x94Rb"),
    *(b"K\x01", b"I01\n", b"L-5L\n", b"F0.5\n", b"S'a\\n'\n", b"V\\u00e9\n", b"U\x01b", b"C\x01c"),
    *(b"q\x00", b"q\x01", b"h\x00", b"h\x01", b"p3\n", b"g3\n", b"\x8a\x01\xff", b"\x8a\x00"),
]


@settings(max_examples=800)
@given(st.lists(st.sampled_from(PIECES), max_size=10))
def test_any_opcodes_give_what_cpython_gives(pieces):
    stream = b"]" + b"".join(pieces) + b"."
    wanted = outcome(lambda data: NoNames(io.BytesIO(data)).load(), stream)
    assert outcome(loads, stream) == wanted


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_cut_is_refused(protocol):
    stream = pickle.dumps([Plain("é"), 2**70, 0.5, b"x", {1}], protocol)
    for size in range(len(stream)):
        with pytest.raises((pickle.UnpicklingError, EOFError)):
            loads(stream[:size])


def test_python2_strings_and_classic_instances():
    assert loads(b"U\x01\xe9.", encoding="latin1") == "é"
    assert loads(b"U\x01\xe9.", encoding="bytes") == b"\xe9"
    assert loads(b"c__builtin__\nxrange\nK\x02\x85R.") == range(2)
    assert loads(f"(K\x01i{__name__}\nPlain\n.".encode()) == Plain(1)
    assert vars(loads(f"(c{__name__}\nPlain\no.".encode())) == {}


def test_buffers_out_of_band():
    buffers = []
    given = [pickle.PickleBuffer(bytearray(b"ab")), pickle.PickleBuffer(b"cd")]
    stream = pickle.dumps(given, 5, buffer_callback=buffers.append)
    writable, constant = loads(stream, buffers=[bytearray(b"ab"), bytearray(b"cd")])
    assert (writable, bytes(constant), constant.readonly) == (b"ab", b"cd", True)


def test_extension_codes():
    copyreg.add_extension(__name__, "Plain", 240)
    try:
        assert loads(pickle.dumps(Plain, 2)) is Plain
    finally:
        copyreg.remove_extension(__name__, "Plain", 240)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_sharing_survives_the_pruning_of_a_long_memo(protocol):
    many = [Plain([i]) for i in range(60_000)]
    stream = pickle.dumps([many, {1}, Plain.Inner, many[::7], vars(many[-1])], protocol)
    got, _, _, picked, state = loads(stream)
    assert got == many
    assert all(a is b for a, b in zip(got[::7], picked, strict=True))
    assert state["x"] is got[-1].x


def test_depth_costs_no_stack():
    got = loads(b"]" * 200_000 + b"a" * 199_999 + b".")
    depth = 1
    while got:
        (got,), depth = got, depth + 1
    assert depth == 200_000


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_list_imports_finds_each_name(protocol):
    stream = pickle.dumps([collections.deque(), Plain, collections.Counter(), Plain], protocol)
    wanted = [("collections", "deque"), (__name__, "Plain"), ("collections", "Counter")]
    assert list(list_imports(stream)) == wanted


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was(enabled):
    stream = pickle.dumps(list(range(50_000)))
    (gc.enable if enabled else gc.disable)()
    try:
        for data in (stream, stream[:-1]):
            outcome(loads, data)
            assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_nothing_leaks_whether_a_load_ends_well_or_not():
    tensor = object()
    obj = [Plain([1.5, "text"]), Guarded(), Stateful(a=1), {(i, 0.5): i for i in range(40)}]
    streams = [pickle.dumps([obj, data_samples.standard()], protocol) for protocol in (0, 2, 5)]
    streams += [stream[: len(stream) // 2] + b"R." for stream in streams]
    streams += [b"\x80\x04(K\0Qcgone\nC\n)\x81(K\0Qe}bl.", b"}K\0Q]K\0s]Ns."]
    names = frozenset({"gone.C", *(f"{__name__}.{n}" for n in ("Plain", "Guarded", "Stateful"))})

    def load_all():
        for stream in streams:
            with contextlib.suppress(Exception):
                run(stream, Host(), [tensor])
            with contextlib.suppress(achar.LoadError):
                FileHost("stream", Gate("stream", names), lenient=True).run(stream, [tensor])
        gc.collect()

    def usage(rounds):
        for _ in range(rounds):
            load_all()
        # The type cache keeps attribute names alive, and more of them if addresses are not reused.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(tensor), sys.getrefcount(Plain)

    gc.freeze()
    tracemalloc.start()
    try:
        before, after = usage(10), usage(30)
    finally:
        tracemalloc.stop()
        gc.unfreeze()
    assert after[1:] == before[1:]
    assert after[0] - before[0] < 30 * 400
