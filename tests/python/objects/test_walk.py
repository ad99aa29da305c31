"""The pickler against the standard one, and against reducers that misbehave."""

import collections
import copyreg
import gc
import io
import pickle
import pickletools
import signal
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from walk_samples import Plain, Reduced, Slotted, Stateful, graphs, same_graph

import achar
import achar.pickle

PROTOCOLS = [2, 3, 4, 5]


def round_trip(obj, protocol=None):
    return pickle.loads(achar.pickle.dumps(obj, protocol))


@given(graphs(), st.sampled_from(PROTOCOLS))
def test_random_graphs_come_back_as_from_the_standard_pickler(graph, protocol):
    ours = round_trip(graph, protocol)
    assert same_graph(ours, pickle.loads(pickle.dumps(graph, protocol)))
    assert same_graph(ours, graph)


@given(graphs())
def test_random_graphs_come_back_from_an_archive(graph):
    file = io.BytesIO()
    achar.save(graph, file)
    file.seek(0)
    assert same_graph(achar.load(file, trust=True), graph)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_atoms_at_every_width(protocol):
    edges = [sign * (2**bits + d) for bits in range(0, 140, 1) for d in (-1, 0) for sign in (1, -1)]
    texts = ["", "é" * 200, "\ud800", "x" * 255, "x" * 256, "y" * 70_000, "\U0001f600" * 20_000]
    blobs = [kind(b"\xff" * size) for size in (0, 255, 256, 70_000) for kind in (bytes, bytearray)]
    atoms = [*edges, 7**5000, -(7**5000), *texts, *blobs, -0.0, float("inf"), True, None]
    loaded = round_trip(atoms, protocol)
    assert loaded == atoms
    assert list(map(type, loaded)) == list(map(type, atoms))


def test_a_stream_names_achar_only_where_the_standard_pickler_fails():
    ordinary = [Plain(a=1), Slotted(1), collections.OrderedDict(a={1}), range(3), len, Plain]
    assert b"achar" not in achar.pickle.dumps(ordinary)


def test_sharing_that_only_a_reducer_reveals_is_kept():
    class Late:
        def __reduce__(self):
            return list, ([holder[0][0]],)

    holder = [[[1]], Late()]
    rows, (again,) = round_trip(holder)
    assert again is rows[0]


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {0: x}, lambda x: (x,), Reduced])
def test_a_million_levels(wrap):
    deep = None
    for _ in range(1_000_000):
        deep = wrap(deep)
    loaded, levels = round_trip(deep), 0
    while loaded is not None:
        loaded, levels = loaded.content if wrap is Reduced else loaded[0], levels + 1
    assert levels == 1_000_000


def test_an_instance_may_shadow_its_class_hooks():
    obj = Plain(a=1)
    obj.__dict__["__reduce_ex__"] = lambda protocol: (int, ("7",))
    assert round_trip([Plain(), obj])[1] == 7


def test_a_class_altered_during_the_walk_is_seen(monkeypatch):
    class Meddler:
        def __reduce__(self):
            monkeypatch.setattr(Plain, "__getstate__", lambda self: {"b": 2}, raising=False)
            return int, ()

    first, _, second = round_trip([Plain(a=1), Meddler(), Plain(a=1)])
    assert (vars(first), vars(second)) == ({"a": 1}, {"b": 2})


class Raises:
    def __reduce__(self):
        raise TypeError("no way")


@pytest.mark.parametrize(
    ("holder", "path"),
    [
        (lambda x: x, "obj"),
        (lambda x: Plain(callbacks=[0, 1, Plain(log=x)]), "obj.callbacks[2].log"),
        (lambda x: {"a": {3: (0, x)}}, "obj['a'][3][1]"),
        (lambda x: {x: 1}, "obj.<keys>[0]"),
        (lambda x: {(1, 2): x}, "obj.<values>[0]"),
        (lambda x: [{x}], "obj[0].<members>[0]"),
        (lambda x: Slotted(x), "obj.content"),
        (lambda x: Reduced(x), "obj.<args>[0]"),
        (lambda x: collections.OrderedDict(a=collections.deque([0, x])), "obj['a'][1]"),
    ],
)
def test_an_error_gives_the_path_and_a_fix(holder, path):
    with pytest.raises(achar.SaveError, match="no way.*external=") as caught:
        achar.save(holder(Raises()), io.BytesIO())
    assert caught.value.path == path
    assert str(caught.value).startswith(f"{path}: ")
    assert isinstance(caught.value, pickle.PicklingError | TypeError)


@pytest.mark.parametrize("entry", [lambda obj: achar.save(obj, io.BytesIO()), achar.fingerprint])
def test_a_signal_handlers_exception_comes_through(entry):
    class Interrupted:
        def __reduce__(self):
            signal.raise_signal(signal.SIGUSR1)

    def time_out(number, frame):
        raise TimeoutError

    earlier = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            entry([Interrupted()])
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def test_a_stream_keeps_the_reducers_own_exception():
    class Own:
        def __reduce__(self):
            raise KeyError("mine")

    with pytest.raises(KeyError) as caught:
        achar.pickle.dumps({"a": Own()})
    assert caught.value.__notes__ == ["while pickling obj['a']"]


def test_a_reducer_that_never_ends_is_an_error():
    class Endless:
        def __reduce__(self):
            return list, (Endless(),)

    with pytest.raises(achar.SaveError, match="more steps.*nest more than"):
        achar.pickle.dumps(Endless())


@pytest.mark.parametrize(
    "answer",
    [7, (), (int,), (7, ()), (int, []), (list, (), None, []), (dict, (), None, None, iter([1]))],
)
def test_an_unfit_answer_is_an_error(answer):
    class Unfit:
        def __reduce__(self):
            return answer

    with pytest.raises(achar.SaveError):
        achar.pickle.dumps(Unfit())


@pytest.mark.parametrize("kind", [list, set, dict.fromkeys])
def test_a_container_changed_under_the_walk_is_an_error(kind):
    class Clears:
        def __reduce__(self):
            container.clear()
            return int, ()

    container = kind(Clears() for _ in range(3))
    with pytest.raises(achar.SaveError, match="changed size"):
        achar.save(container, io.BytesIO())


def test_saves_leak_neither_references_nor_memory():
    shared = [1.5]
    whole = [shared, Plain(a=shared), {Stateful(shared)}, Reduced(shared), lambda: shared]

    def save_twice():
        achar.pickle.dumps(whole)
        achar.save(whole, io.BytesIO())
        for save in (achar.pickle.dumps, lambda obj: achar.save(obj, io.BytesIO())):
            with pytest.raises(achar.SaveError):
                save([whole, {"a": (shared, Raises())}])

    def measure(rounds):
        for _ in range(rounds):
            save_twice()
        sys._clear_type_cache()  # It keeps up to 4,096 names that were looked up.
        gc.collect()
        return sys.getrefcount(shared), tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (references, memory), (later_references, later_memory) = measure(50), measure(300)
    finally:
        tracemalloc.stop()
    assert later_references == references
    assert later_memory - memory < 300 * 100


def test_register_teaches_every_entry_point():
    class Handle:
        __reduce__ = None

    achar.register(Handle, lambda handle: (str, ("taught",)))
    assert round_trip(Handle()) == "taught"
    file = io.BytesIO()
    achar.save(Handle(), file)
    assert achar.load(io.BytesIO(file.getvalue()), trust=True) == "taught"
    with pytest.raises(TypeError, match="opcodes of its own"):
        achar.register(list, repr)


def test_subclass_hooks():
    class Hooked(achar.pickle.CloudPickler):
        dispatch_table = {**copyreg.dispatch_table, Slotted: lambda obj: (str, ("table",))}

        def reducer_override(self, obj):
            return (str, ("override",)) if type(obj) is Plain else super().reducer_override(obj)

        def persistent_id(self, obj):
            return "answer" if type(obj) is int and obj == 42 else None

    class Reader(pickle.Unpickler):
        def persistent_load(self, name):
            return f"<{name}>"

    file = io.BytesIO()
    Hooked(file).dump([Plain(), Slotted(0), 42, 43])
    assert Reader(io.BytesIO(file.getvalue())).load() == ["override", "table", "<answer>", 43]


def test_dumps_of_one_pickler_share_a_memo_until_it_is_cleared():
    file, outer = io.BytesIO(), [[1]]
    pickler = achar.pickle.Pickler(file)
    pickler.dump(outer)
    pickler.dump(outer[0])
    pickler.clear_memo()
    alone_from = file.tell()
    pickler.dump(outer)
    reader = pickle.Unpickler(io.BytesIO(file.getvalue()))
    assert reader.load()[0] is reader.load()
    assert pickle.loads(file.getvalue()[alone_from:]) == [[1]]


def test_a_long_stream_reaches_the_file_in_pieces():
    pieces = []
    file = type("Sink", (), {"write": lambda self, piece: pieces.append(bytes(piece))})()
    rows = [{"step": step} for step in range(100_000)]
    achar.pickle.dump(rows, file)
    assert max(map(len, pieces)) < 200_000
    assert pickle.loads(b"".join(pieces)) == rows
    assert "FRAME" in {opcode.name for opcode, _, _ in pickletools.genops(b"".join(pieces))}


def test_wrap_carries_a_lambda_through_the_standard_pickler():
    wrapped = achar.wrap(lambda x: x + 1)
    arrived = pickle.loads(pickle.dumps(wrapped))
    assert type(arrived) is type(round_trip)
    assert arrived(1) == wrapped(1) == 2
