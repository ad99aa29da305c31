"""What a load without trust builds, and what it refuses."""

import ast
import collections
import dataclasses
import datetime
import enum
import io
import os
import pickle
import random
import re
import struct
import subprocess
import sys
import types

import data_samples
import numpy as np
import pytest
from data_samples import assert_same
from stream_archives import archive_of

import achar
from achar import _rebuild
from achar._load.recovery import FileHost
from achar._native.walk import Global, Recipe
from achar._save.collect import pickle_for_archive
from achar._trust.gate import Gate


class Call:
    """Is saved as a call, with what else `__reduce__` may return."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


achar.register(Call, lambda call: Recipe(*call.reduced))


@dataclasses.dataclass
class Point:
    x: int

    def __call__(self):
        raise AssertionError("a file called an instance")

    def double(self):
        return 2 * self.x


@dataclasses.dataclass(slots=True)
class Slotted:
    x: int


class Colour(enum.Enum):
    RED = 1


class Stack(list):
    pass


Pair = collections.namedtuple("Pair", "a b")
REGISTRY = {}
run_command = os.system


def registry():
    return REGISTRY


def make_folder(path):
    os.mkdir(path)


def ours(name):
    """A function of `achar._rebuild`, under the name by which a stream calls it."""
    return Global("achar._rebuild", name)


def saved(obj, **options):
    file = io.BytesIO()
    achar.save(obj, file, **options)
    return file.getvalue()


def load(data, **options):
    return achar.load(io.BytesIO(data), **options)


def run(stream, *trusted):
    """Runs a stream at the gate, without listing its names beforehand."""
    return FileHost("file", Gate("file", frozenset(trusted))).run(stream, [])


def listed(data, **options):
    with pytest.raises(achar.UntrustedError) as refusal:
        load(data, **options)
    return ast.literal_eval(str(refusal.value).rpartition("trust=")[2])


def text(value):
    return b"X" + struct.pack("<I", len(value.encode())) + value.encode()


def named(dotted):
    module, _, name = dotted.rpartition(".")
    return f"c{module}\n{name}\n".encode()


DATA = data_samples.standard() | data_samples.numpy()


@pytest.mark.parametrize("name", [*DATA, *data_samples.numpy_in_archives()])
def test_data_in_an_archive_needs_no_trust(name):
    wanted = (DATA | data_samples.numpy_in_archives())[name]
    assert_same(load(saved(wanted)), wanted)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("name", DATA)
def test_data_in_a_standard_pickle_needs_no_trust(name, protocol):
    stream = pickle.dumps(DATA[name], protocol)
    assert_same(achar.load(archive_of(stream)), pickle.loads(stream))


def test_objects_that_reduce_to_builtins_need_no_trust():
    calls = [(dict, ([(1, 2)],)), (list, ((1,),)), (tuple, ([1],)), (int, ("7",)), (str, (1.5,))]
    assert load(saved([Call(*call) for call in calls])) == [{1: 2}, [1], (1,), 7, "1.5"]


def test_wrappers_of_text_and_of_a_dict_need_no_trust():
    obj = [{collections.UserString("a")}, types.MappingProxyType({"b": [1]})]
    assert repr(load(saved(obj))) == repr(obj)


def test_cycles_and_generators_need_no_trust():
    ring = [collections.deque(), np.empty(1, object), achar.RandomState()]
    ring[0].append(ring)
    ring[1][0] = ring
    got = load(saved(ring))
    assert got[0][0] is got
    assert got[1][0] is got
    assert got[2] == ring[2]


def test_the_listed_names_load_the_file():
    stack = Stack([1])
    stack.top = Point(3)
    obj = [Point(1), Slotted(2), Colour.RED, stack, Pair(1, 2), KeyError("k"), random.Random(0)]
    obj += [max, re.compile("a+"), iter([1])]
    data = saved(obj)
    trust = listed(data)
    assert {f"{__name__}.Point", f"{__name__}.Pair", "builtins.KeyError"} <= set(trust)
    got = load(data, trust=trust)
    assert got[:5] == obj[:5]
    assert (got[3].top, got[6].random(), got[7:9]) == (Point(3), obj[6].random(), obj[7:9])


def test_the_list_keeps_what_was_trusted_and_takes_classes():
    data = saved([Point(1), Slotted(2)])
    assert listed(data, trust=[Point]) == [f"{__name__}.Point", f"{__name__}.Slotted"]
    assert load(data, trust=(Point, Slotted)) == [Point(1), Slotted(2)]


@pytest.mark.parametrize(
    "name",
    [
        *("_pickle loads", "io open", "builtins getattr", "builtins eval", "os system"),
        *("functools partial", "subprocess Popen", "timeit timeit", "types FunctionType"),
        *("operator attrgetter", "uuid _get_command_stdout", "builtins map", "shutil rmtree"),
        *("numpy load", "numpy memmap", "pandas read_pickle"),
        *("dill._dill _create_function", "achar.pickle loads", "gone os.mkdir", "gone.__main__ f"),
        *(f"{__name__} Point.__init__", f"{__name__} run_command"),
        *("scipy.stats._continuous_distns uniform_gen", "statsmodels.base.data PandasData"),
        *("keras.src.saving.keras_saveable KerasSaveable._unpickle_model", "sympy sympify"),
        *("joblib.numpy_pickle NumpyUnpickler", "h5py File", "pandas HDFStore"),
        *("sklearn.callback._scoring_monitor ScoringMonitor", "sklearn.conftest Thing"),
    ],
)
def test_a_name_that_amounts_to_full_trust_is_never_suggested(name):
    module, word = name.split()
    with pytest.raises(achar.UntrustedError, match=rf"full trust.*{word}.*trust=True") as refusal:
        load(saved([Point(1), Global(module, word)]))
    assert "trust=[" not in str(refusal.value)


def test_such_a_name_can_still_be_listed():
    assert load(saved(Point(4).double), trust=[getattr, Point])() == 8


@pytest.mark.parametrize("trust", ["False", "pkg.Class", 1, None, [1]])
def test_trust_is_a_bool_or_a_list(trust):
    with pytest.raises(TypeError, match="trust"):
        load(saved(1), trust=trust)


def test_nothing_is_called_or_imported(tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    (tmp_path / "marking.py").write_text(f"open({str(marker)!r}, 'w').close()\ndef f(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    data = saved([Call(make_folder, (str(marker),)), Call(Global("marking", "f"), ())])
    for options in ({}, {"missing": "placeholder"}):
        assert listed(data, **options) == ["marking.f", f"{__name__}.make_folder"]
    with achar.open(io.BytesIO(data)) as archive:
        assert [item.name for item in archive.value("")] == [f"{__name__}.make_folder", "marking.f"]
    assert not marker.exists()


def test_the_manifest_has_no_say(monkeypatch):
    monkeypatch.setattr(
        "achar._save.api.pickle_for_archive",
        lambda *args, **options: pickle_for_archive(*args, **options)._replace(
            manifest={"needs": []}
        ),
    )
    data = saved(Point(1))
    assert achar.open(io.BytesIO(data)).needs == []
    assert listed(data) == [f"{__name__}.Point"]


def test_code_needs_more_than_a_list():
    data = saved(lambda: 1)
    with pytest.raises(achar.UntrustedError, match=r"carries code.*trust=True"):
        load(data, trust=achar.open(io.BytesIO(data)).needs)
    assert load(data, trust=True)() == 1


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("achar._rebuild", "module_import"),
        ("achar", "_rebuild.module_import"),
        ("achar._objects.functions.rebuild_modules", "module_import"),
    ],
)
def test_a_maker_of_code_is_refused_under_any_spelling(module, name):
    with pytest.raises(achar.UntrustedError, match="carries code"):
        run(b"\x80\x04" + text(module) + text(name) + b"\x93.", f"{module}.{name}")


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("collections", "OrderedDict.fromkeys"),
        ("collections", "_sys.modules"),
        ("achar._rebuild", "array_dtype.__globals__"),
        ("achar._rebuild", "__builtins__"),
        ("achar._rebuild", "std_construct"),
        ("numpy", "load"),
        (__name__, "Point.__init__.__globals__"),
    ],
)
def test_a_dotted_name_leads_nowhere(module, name):
    # POP hides the name from list_imports, so that only the gate can stop it.
    stream = b"\x80\x04" + text(module) + text(name) + b"N0\x93."
    with pytest.raises(achar.UntrustedError):
        run(stream, f"{__name__}.Point")


ATTRIBUTE = b"}" + text("marked") + b"K\x01s"
POINT = named(f"{__name__}.Point")
ORDERED = named("collections.OrderedDict") + b")R"
MISUSES = {
    "state of a class": named("collections.Counter") + b"N" + ATTRIBUTE + b"\x86b.",
    "state of a trusted class": POINT + b"N" + ATTRIBUTE + b"\x86b.",
    "state of a function": named("achar._rebuild.array_dtype") + ATTRIBUTE + b"b.",
    "state of an enum member": named(f"{__name__}.Colour") + b"K\x01\x85R" + ATTRIBUTE + b"b.",
    "item of a global": named(f"{__name__}.REGISTRY") + b"K\x01K\x02s.",
    "item of a function's own dict": named(f"{__name__}.registry") + b")RK\x01K\x02s.",
    "item of a bytearray": named("builtins.bytearray") + b")RK\x01a.",
    "setter on a class": named("achar._rebuild.std_fill") + POINT + ATTRIBUTE + b"N\x86\x86R.",
    "call of an instance": POINT + b")\x81)R.",
    "own __setstate__": ORDERED + b"}" + text("__setstate__") + named("builtins.list") + b"sb.",
    "own method": ORDERED + b"}" + text("items") + named("builtins.bytearray") + b"sb.",
    "array interface": ORDERED + b"}" + text("__array_interface__") + b"}sb.",
    "new class": named("builtins.type") + text("C") + b")}\x87R.",
    "large bytearray": named("builtins.bytearray") + b"J\xff\xff\xff\x7f\x85R.",
    "large list": named("builtins.list") + named("builtins.range") + b"K\0K\x09K\x01\x87R\x85R.",
    "large fraction": named("fractions.Fraction") + text("1e999999999") + b"\x85R.",
    "other codec": named("_codecs.encode") + text("a") + text("rot13") + b"\x86R.",
    "old instance": b"(K\x09ibuiltins\nbytearray\n.",
    "objects from bytes": named("numpy.ndarray")
    + b"K\x01\x85"
    + text("O")
    + b"C\x08AAAAAAAA\x87R.",
    "new array": named("numpy.ndarray") + b"K\x01\x85\x81.",
    "text that is a tuple": named("collections.UserString") + b")\x81}" + text("data") + b")sb.",
    "extension code": b"\x82\x01.",
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_an_allowed_name_cannot_be_misused(misuse):
    trusted = [f"{__name__}.{name}" for name in ("Point", "Colour", "REGISTRY", "registry")]
    with pytest.raises(achar.UntrustedError, match="trust=True"):
        run(b"\x80\x04" + MISUSES[misuse], *trusted, "achar._rebuild.std_fill")
    subjects = (collections.Counter, Point, _rebuild.array_dtype, Colour.RED)
    assert not any(hasattr(subject, "marked") for subject in subjects)
    assert REGISTRY == {}


def test_an_external_object_cannot_be_changed():
    external = (ours("external_object"), ("it",))
    for mine, change in [
        ({}, (None, None, iter([(1, 2)]))),
        ([], (None, iter([1]))),
        (types.SimpleNamespace(), ({"a": 1},)),
    ]:
        before = repr(mine)
        with pytest.raises(achar.UntrustedError, match="did not make"):
            load(saved(Call(*external, *change)), external={"it": mine})
        assert repr(mine) == before


def test_an_external_object_is_only_held():
    calls, items = [], iter([1, 2])
    given = {"function": lambda: calls.append(1), "items": items}
    function, held = (Call(ours("external_object"), (name,)) for name in given)
    field = Call(collections.defaultdict, (function,))
    for spec in ({"fields": [field]}, {"base": "f4", "shape": held}):
        with pytest.raises(achar.UntrustedError, match="only trust=True"):
            load(saved(Call(ours("array_dtype"), (spec,))), external=given)
    assert (calls, list(items)) == ([], [1, 2])

    zone = datetime.timezone(datetime.timedelta(hours=1))
    obj = [datetime.time(1, tzinfo=zone), slice(zone)]
    assert load(saved(obj, external={"zone": zone}), external={"zone": zone}) == obj


def test_a_masked_array_is_no_way_to_attributes_or_to_an_external_one():
    mine = np.ma.array([1, 2], fill_value=3)
    matrix = Call(ours("array_view"), (np.zeros((1, 1)), None, np.matrix))
    masked = Call(ours("array_masked"), (np.zeros(1), None, 5, False, None))

    def having(array, attributes):
        return Call(*array.reduced, attributes, None, None, ours("array_attributes"))

    # NumPy copies these attributes to each array that it derives.
    passed_on = having(masked, {"_optinfo": {"__cuda_array_interface__": {}}})
    sources = Call(ours("external_object"), ("it",)), having(matrix, {"filled": np.ndarray})
    calls = [Call(ours("array_masked"), (data, None, 5, False, None)) for data in sources]
    for call in (passed_on, *calls):
        with pytest.raises(achar.UntrustedError, match="only trust=True"):
            load(saved(call), external={"it": mine})
    assert mine.fill_value == 3


def test_a_name_that_is_refused_imports_no_library(run_script, tmp_path):
    (tmp_path / "model").write_bytes(archive_of(named("sklearn.pipeline.Pipeline") + b".").read())
    script = """
        import sys, achar
        try:
            achar.load("model")
        except achar.UntrustedError as error:
            print(str(error).split()[-1], "sklearn" in sys.modules)
    """
    assert run_script(script).split() == ["trust=['sklearn.*']", "False"]


def test_a_constructor_is_not_borrowed_from_a_default_class():
    call = Call(ours("std_construct"), (np.ndarray, np.ndarray, (1, "O", b"AAAAAAAA"), {}))
    with pytest.raises(achar.UntrustedError, match="only trust=True"):
        load(saved(call), trust=["achar._rebuild.std_construct"])


SCALAR = np.float32(1).__reduce__()[0]
BLANK = np.zeros(1).__reduce__()[:2]
OBJECT = np.dtype("O")


@pytest.mark.parametrize(
    "call",
    [
        Call(SCALAR, (OBJECT, pickle.dumps(1))),
        Call(SCALAR, (np.dtype("f8"), b"1")),
        Call(*BLANK, (1, (1,), OBJECT, False, b"AAAAAAAA")),
        Call(*BLANK, (1, (9,), OBJECT, False, [1])),
        Call(*BLANK, (1, (9,), np.dtype("f8"), False, b"")),
        Call(np.zeros(1).__reduce_ex__(5)[0], (b"AAAAAAAA", OBJECT, (1,), "C")),
        Call(ours("array_scalar"), ("O", b"AAAAAAAA")),
        Call(ours("array_view"), (np.ones(1, "i8"), OBJECT, None)),
    ],
)
def test_bytes_never_become_references(call):
    with pytest.raises(achar.LoadError):
        load(saved(call))


def test_a_dtype_cannot_hide_its_objects():
    state = (3, "|", None, ("a",), {"a": (OBJECT, 0)}, 8, 1, 0)
    assert run(pickle.dumps(Call(np.dtype, ("V8", False, True), state))).hasobject


@pytest.mark.parametrize("write", [np.save, np.savez])
def test_an_object_array_in_numpys_formats_is_a_pickle(write, tmp_path):
    def written(item):
        file = io.BytesIO()
        write(file, np.array([item, None], dtype=object))
        return file.getvalue()

    marker = tmp_path / "marker"
    needed = listed(written(Call(make_folder, (str(marker),))))
    assert needed == ["numpy.object_arrays", f"{__name__}.make_folder"]
    assert not marker.exists()
    data = written(Point(1))
    for trust in (listed(data), True):
        got = load(data, trust=trust)
        assert (got if write is np.save else got["arr_0"]).tolist() == [Point(1), None]


SHARED_TUPLES = b")" + b"2\x86" * 60
DEEP = 200_000  # enough to overflow the stack
CHAIN = 3000  # enough to be refused
DEQUE = named("collections.deque") + b"q\x000"
DEFAULT = named("collections.defaultdict") + b"q\x000"
COLLIDING = b"".join(pickle.dumps(i * (2**61 - 1), 2)[2:-1] for i in range(8, 50_000))
ENDLESS = collections.UserList()
ENDLESS.data = collections.Counter()
VAST = {
    "range": range(10**18),
    "UserList": ENDLESS,
    "empty array": Call(*BLANK, (1, (10**17, 0), np.dtype("u1"), False, b"")),
}
BOMBS = {
    **{
        f"{name} as {use}": pickle_for_archive(call).stream
        for name, vast in VAST.items()
        for use, call in {
            "a shape": Call(ours("array_dtype"), ({"base": "f4", "shape": vast},)),
            "a unit": Call(np.dtype, ("M8",), (4, "<", *[None] * 3, -1, -1, 0, (None, vast))),
        }.items()
    },
    "far memo index": b"Nr\xff\xff\xff\x0f.",
    "shared tuples as a key": b"}" + SHARED_TUPLES + b"Ns.",
    "shared tuples in a set": named("builtins.set") + b"]" + SHARED_TUPLES + b"a\x85R.",
    "shared tuples in an OrderedDict": ORDERED + SHARED_TUPLES + b"Ns.",
    "shared tuples as an argument": named("achar._rebuild.array_dtype") + SHARED_TUPLES + b"\x85R.",
    "deep tuple as a key": b"})" + b"\x85" * DEEP + b"Ns.",
    "colliding keys": b"\x8f(" + COLLIDING + b"\x90.",
    "deep deque": DEQUE + b"h\0)R" * CHAIN + b"a" * (CHAIN - 1) + b".",
    "deep deque, then a fault": DEQUE + b"h\0)R" * DEEP + b"a" * (DEEP - 1) + b"R.",
    "deep deque from the top": DEQUE + b"h\0)R2" + b"h\0)Rq\x01a0h\x01" * CHAIN + b"0.",
    "deep defaultdict": DEFAULT + b"h\0)RN" * CHAIN + b"N" + b"s" * CHAIN + b".",
    "deep slice": named("builtins.slice") + b"2" * DEEP + b"\x85R" * DEEP + b".",
    "repeated copies": named("builtins.bytearray")
    + b"q\0B\0\0\x10\0"
    + bytes(1 << 20)
    + b"\x85q\x01"
    + b"h\0h\x01R" * 5000
    + b".",
}


@pytest.mark.memory
def test_small_files_cannot_hang_or_crash_a_load():
    script = """if True:
        import pickle, resource, sys, achar
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        for name, file in pickle.load(sys.stdin.buffer).items():
            try:
                achar.load(file)
            except achar.LoadError:
                print(name, flush=True)
    """
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps({name: archive_of(b"\x80\x04" + bomb) for name, bomb in BOMBS.items()}),
        capture_output=True,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        timeout=300,
    )
    assert (done.stdout.decode().splitlines(), done.returncode) == (list(BOMBS), 0), done.stderr


def test_large_honest_data_is_within_the_limits():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    obj = {
        "grid": {(i, -i): i / 7 for i in range(50_000)},
        "floats": {i / 7 for i in range(50_000)},
        "windows": collections.defaultdict(collections.deque),
        "log": [np.float32(i) for i in range(20_000)],
    }
    for i in range(3000):
        obj["windows"][i].append(collections.deque([i]))
    got = load(saved([obj, deep]))
    assert got[0] == obj
