"""Plain pickles and joblib's dumps, against the libraries that write them."""

import collections
import datetime
import gzip
import io
import json
import os
import pickle
import struct
import sys
import zlib
from functools import partial

import cloudpickle
import joblib
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from peak_memory import MB, peak_of
from sklearn.ensemble import RandomForestClassifier

import achar
import achar.pickle


def joblib_dumps(obj, protocol=None, **options):
    file = io.BytesIO()
    joblib.dump(obj, file, protocol=protocol, **options)
    return file.getvalue()


def joblib_loads(data):
    return joblib.load(io.BytesIO(data))


def python2_dumps(obj, protocol):
    """Writes `bytes` as Python 2 wrote its `str`."""

    def save_bytes(pickler, data):
        if protocol:
            pickler.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)
        else:
            pickler.write(pickle.STRING + repr(data)[1:].encode() + b"\n")
        pickler.memoize(data)

    pickler = pickle._Pickler(file := io.BytesIO(), protocol)
    pickler.dispatch = {**pickler.dispatch, bytes: save_bytes}
    pickler.dump(obj)
    return file.getvalue()


WRITERS = {
    **{f"pickle-{n}": (partial(pickle.dumps, protocol=n), pickle.loads) for n in range(6)},
    **{f"achar-{n}": (partial(achar.pickle.dumps, protocol=n), pickle.loads) for n in (2, 4, 5)},
    **{f"joblib-{n}": (partial(joblib_dumps, protocol=n), joblib_loads) for n in (0, 2, 4, 5)},
    **{
        f"python2-{n}": (
            partial(python2_dumps, protocol=n),
            partial(pickle.loads, encoding="latin1"),
        )
        for n in (0, 2)
    },
    "cloudpickle": (cloudpickle.dumps, pickle.loads),
    "gzip": (lambda obj: gzip.compress(pickle.dumps(obj, 0)), joblib_loads),
    "joblib-gzip": (partial(joblib_dumps, compress="gzip"), joblib_loads),
    "joblib-zlib": (partial(joblib_dumps, compress=3), joblib_loads),
}
each_writer = pytest.mark.parametrize(("dumps", "loads"), WRITERS.values(), ids=WRITERS)

GRID = np.random.default_rng(0).normal(size=(4, 20, 30))
ARRAYS = {
    "large": GRID,
    "fortran": np.asfortranarray(GRID[0]),
    "permuted": GRID.copy().transpose(1, 0, 2),
    "strided": GRID[::2, ::-3, 1],
    "big_endian": GRID[1].astype(">f4"),
    "no_dimensions": np.array(1.5),
    "empty": np.zeros((0, 3), "i2"),
    "also_empty": np.zeros(0),
    "flag": np.array([True]),
    "same_bytes": np.array([1], "u1"),
    "utf8_bytes": np.frombuffer("é".encode(), "u1").copy(),
    "text": np.array(["a", "πr²"]),
    "times": np.arange(3).astype("M8[15s]"),
    "records": np.array([(1, [2.5, 3])], np.dtype([("a", "u1"), ("b", "f8", 2)], align=True)),
    "annotated": np.arange(3, dtype=np.dtype(">i4", metadata={"unit": "m"})),
    "bfloat16": GRID[2].astype(ml_dtypes.bfloat16),
}


def opened(data):
    return achar.open(io.BytesIO(data))


def loaded(data, **options):
    return achar.load(io.BytesIO(data), **options)


def assert_arrays(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        assert found[name].shape == array.shape, name
        assert found[name].dtype.name == array.dtype.name, name
        assert np.array_equal(found[name], array), name


@each_writer
def test_arrays_are_listed_and_load_without_trust(dumps, loads):
    data = dumps({"step": 3, "arrays": ARRAYS})
    assert_arrays(opened(data), {f"arrays.{name}": array for name, array in ARRAYS.items()})
    assert opened(data).value("step") == 3
    ours, theirs = loaded(data)["arrays"], loads(data)["arrays"]
    assert_arrays(ours, ARRAYS)
    for name, array in ours.items():
        other = theirs[name]
        assert array.flags.writeable == other.flags.writeable, name
        assert array.flags.f_contiguous == other.flags.f_contiguous, name
        if name != "annotated":
            assert array.dtype == other.dtype, name
    assert ours["annotated"].dtype.metadata == {"unit": "m"}
    assert ours["records"].dtype.isalignedstruct
    assert not np.shares_memory(ours["flag"], ours["same_bytes"])


class Tagged(np.ndarray):
    def __reduce_ex__(self, protocol):
        make, arguments, state = np.ndarray.__reduce__(self)
        return make, arguments, (state, self.tag)

    def __setstate__(self, state):
        super().__setstate__(state[0])
        self.tag = state[1]


@each_writer
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_subclasses_and_arrays_of_objects(dumps, loads):
    tagged = GRID.copy().view(Tagged)
    tagged.tag = "metres"
    objects = np.array([{"inner": GRID[0]}, None], object)
    masked = np.ma.masked_less(GRID.T.copy(), 0)
    data = dumps({"matrix": np.matrix(GRID[1]), "tagged": tagged, "o": objects, "masked": masked})
    expected = {"matrix": GRID[1], "tagged": GRID, "o.0.inner": GRID[0]}
    assert_arrays(opened(data), expected | {"masked.data": masked.data, "masked.mask": masked.mask})
    ours = loaded(data, trust=True)
    assert_arrays(
        {**{k: ours[k] for k in ("matrix", "tagged")}, "o.0.inner": ours["o"][0]["inner"]}, expected
    )
    assert (type(ours["matrix"]), ours["tagged"].tag, ours["o"][1]) == (np.matrix, "metres", None)
    assert np.array_equal(ours["masked"].filled(9), masked.filled(9))


@each_writer
def test_a_record_with_its_fields_out_of_order_loads(dumps, loads):
    array = np.array([(1, 2.5)], [("a", "i4"), ("b", "f4")])[["b", "a"]]
    assert loaded(dumps(array)).tolist() == [(2.5, 1)]


@pytest.mark.parametrize("writer", ["pickle-2", "pickle-5", "achar-5", "joblib-4", "joblib-zlib"])
def test_a_model_and_a_frame(writer):
    x, y = GRID[0], GRID[1, :, 0] > 0
    model = RandomForestClassifier(2, random_state=0).fit(x, y)
    frame = pd.DataFrame({"x": x[:, 0], "word": "a", "day": pd.date_range("2020", periods=20)})
    data = WRITERS[writer][0]({"model": model, "frame": frame})
    with pytest.raises(achar.UntrustedError, match="sklearn"):
        loaded(data)
    values = opened(data)["model.estimators_.1.tree_.values"]
    assert np.array_equal(values, model.estimators_[1].tree_.value)
    ours = loaded(data, trust=True)
    assert np.array_equal(ours["model"].predict_proba(x), model.predict_proba(x))
    pd.testing.assert_frame_equal(ours["frame"], frame)


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_keeps_its_sharing_and_cycles(protocol):
    shared = [2**70, -1.5, "é" * 5000, b"\xff" * 5000, {1}, datetime.date(2020, 1, 2), GRID]
    cycle = ([], shared)
    cycle[0].append(cycle)
    ours = loaded(pickle.dumps([shared, cycle, collections.OrderedDict(a=GRID)], protocol))
    assert ours[0][:-1] == shared[:-1]
    assert ours[1][0][0] is ours[1]
    assert ours[1][1] is ours[0]
    assert ours[2]["a"] is ours[0][-1]
    for atom in None, True, 7, 65, 1.5, "text", (), [], {}:
        assert loaded(pickle.dumps(atom, protocol)) == atom


@pytest.mark.parametrize("dumps", [cloudpickle.dumps, achar.pickle.dumps])
def test_code_needs_trust_and_its_arrays_are_listed(dumps):
    weights = GRID[0]
    data = dumps(lambda x: x @ weights)
    (array,) = opened(data).values()
    assert np.array_equal(array, weights)
    with pytest.raises(achar.UntrustedError):
        loaded(data)
    assert np.array_equal(loaded(data, trust=True)(np.eye(20)), weights)


def test_views_from_achar_pickle_share_memory_and_stay_read_only():
    frozen = GRID[0].copy()
    frozen.flags.writeable = False
    for protocol in 4, 5:
        whole, part, fixed = loaded(achar.pickle.dumps([GRID, GRID[::-1, 2], frozen], protocol))
        whole[3, 2] = 7
        assert (part[0] == 7).all()
        assert not fixed.flags.writeable


def test_a_dump_loads_without_joblib_and_without_padding(monkeypatch):
    class Pipe(io.BytesIO):
        def tell(self):
            raise io.UnsupportedOperation

    joblib.dump(ARRAYS, unpadded := Pipe())
    monkeypatch.setitem(sys.modules, "joblib", None)
    monkeypatch.setitem(sys.modules, "joblib.numpy_pickle", None)
    assert_arrays(loaded(unpadded.getvalue()), ARRAYS)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_several_pickles_are_a_list(pack, tmp_path):
    parts = [pickle.dumps({"w": GRID[n]}, n + 2) for n in range(2)]
    parts += [pickle.dumps({"w": GRID[2]}, 0), joblib_dumps({"w": GRID[3]})]
    data = b"".join(map(pack, parts))
    assert_arrays(opened(data), {f"{n}.w": GRID[n] for n in range(4)})
    (tmp_path / "a.pkl").write_bytes(data)
    assert np.array_equal([part["w"] for part in achar.load(tmp_path / "a.pkl")], GRID)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps(Payload()),
        b"cposix\nmkdir\n(S'ran'\ntR.",
        pickle.dumps(Payload(), 2)[:-1] + b"0N.",
        pickle.dumps(Payload(), 2)[:-1] + b"N.",
        pickle.dumps(1) + pickle.dumps(Payload()),
        joblib_dumps(np.array([Payload()]), compress=3),
    ],
    ids=["plain", "handwritten", "popped", "left-on-the-stack", "second", "in-joblib-objects"],
)
def test_a_call_is_reported_wherever_it_hides_and_runs_only_if_trusted(
    data, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.pkl").write_bytes(data)
    assert "posix.mkdir" in command("info", "a.pkl").stdout
    assert "posix.mkdir" in opened(data).needs
    with pytest.raises(achar.UntrustedError, match=r"posix\.mkdir"):
        achar.load("a.pkl")
    assert not os.path.exists("ran")
    achar.load("a.pkl", trust=True)
    assert os.path.exists("ran")


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_numpys_integers_and_strings_name_arrays_as_in_our_archives(protocol):
    keys = [np.int64(1), np.uint8(0), np.int8(-128), np.int64(-(2**63)), np.uint64(2**64 - 1)]
    keys += [np.str_("é𝄞"), np.float64(0.5)]
    obj = {key: np.array([at]) for at, key in enumerate(keys)}
    achar.save(obj, ours := io.BytesIO())
    names = [*map(str, keys[:-1]), "6"]
    for data in pickle.dumps(obj, protocol), ours.getvalue():
        with achar.open(io.BytesIO(data)) as archive:
            assert [archive[name].item() for name in names] == list(range(7))


def test_an_array_that_no_path_leads_to_is_listed():
    assert_arrays(opened(pickle.dumps(GRID, 2)[:-1] + b"0N."), {"unnamed.0": GRID})


def test_a_graph_with_too_many_paths_or_levels_opens_and_loads():
    graph = chain = [GRID]
    for _ in range(40):
        graph = [graph, graph]
    assert_arrays(opened(pickle.dumps(graph)), {"0." * 40 + "0": GRID})
    assert len(loaded(pickle.dumps(graph))) == 2
    for _ in range(11_000):
        chain = [chain]
    assert len(opened(achar.pickle.dumps(chain))) == 1


def test_each_pickle_has_the_names_of_its_own_protocol(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({1}, 4) + pickle.dumps({2}, 2))
    assert achar.load(tmp_path / "a.pkl") == [{1}, {2}]


def test_a_long_pickle_without_a_memo_is_recognized():
    numbers = tuple(range(2000))
    assert loaded(pickle.dumps(numbers, 0)) == loaded(pickle.dumps(numbers, 1)) == numbers


def test_the_commands(command, tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"step": 1, "w": GRID}) + b"\0\0")
    joblib.dump({"step": 2, "w": GRID}, tmp_path / "b.gz")
    assert json.loads(command("info", "--json", "b.gz").stdout)["format"] == "pickle"
    assert "checksums of" in command("verify", "b.gz").stdout
    assert "step" in command("diff", "a.pkl", "b.gz").stdout
    done = command("convert", "a.pkl", "a.safetensors")
    assert "last 2 bytes" in done.stdout + done.stderr
    assert_arrays(achar.open(tmp_path / "a.safetensors"), {"w": GRID})

    joblib.dump({"step": 2, "w": GRID}, tmp_path / "b.bin")
    assert "would lose" in command("convert", "b.bin", "b.bin").stderr
    assert joblib.load(tmp_path / "b.bin")["step"] == 2
    assert "cannot convert in place" in command("convert", "--in-place", "a.pkl").stderr

    joblib.dump({"nodes": np.zeros(2, "i4,f4"), "w": GRID}, tmp_path / "tree.pkl")
    assert "--exclude" in command("convert", "tree.pkl", "tree.safetensors").stderr
    assert command("convert", "tree.pkl", "tree.safetensors", "--exclude", "nodes").returncode == 0

    (tmp_path / "cut.pkl").write_bytes(pickle.dumps({"w": GRID}) + pickle.dumps(GRID)[:-900])
    assert "`achar repair` can recover" in command("ls", "cut.pkl").stderr
    assert command("repair", "cut.pkl", "saved.npz").returncode == 1
    assert_arrays(achar.open(tmp_path / "saved.npz"), {"w": GRID})


@pytest.mark.parametrize(
    "text",
    ["Mrs.", "Jesus.\n", "N.B. this", "Vacation\n.", "(a) one\n", "cat\ndog\n", "I1\nI2\n", "x y"],
)
def test_text_is_no_pickle(text):
    with pytest.raises(achar.LoadError, match="the file is text"):
        opened(text.encode())


def from_one_pickler(*objects):
    pickler = pickle.Pickler(file := io.BytesIO())
    for obj in objects:
        pickler.dump(obj)
    return file.getvalue()


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (pickle.dumps(GRID)[:-900], "cut off"),
        (pickle.dumps(GRID, 0)[:-900], "cut off"),
        (joblib_dumps(GRID)[:-900], "too few for the array"),
        (joblib_dumps(GRID, compress=3)[:-9], "compressed data is cut off"),
        (flipped(joblib_dumps(GRID, compress="gzip"), 9000), "compressed data is damaged"),
        (pickle.dumps(GRID, 5, buffer_callback=lambda buffer: None), "out-of-band"),
        (b"\x80\x02K\x00Q.", "persistent id"),
        (b"ZF0x10" + bytes(20), "before its version 0.10"),
        (b"\x80\x02cjoblib.numpy_pickle\nNDArrayWrapper\n)\x81}b.", r"\.npy file beside it"),
        (gzip.compress(b"some text"), "is compressed text$"),
        (gzip.compress(b"\x93NUMPY\x01\x00"), "decompress it first"),
        (pickle.dumps({"a": 1}, 0).replace(b"\n", b"\r\n"), "CRLF"),
        (pickle.dumps(GRID, 0).replace(b"\n", b"\r\n"), "CRLF"),
        (from_one_pickler({"a": 1}, {"a": 2}), "share a memo"),
    ],
    ids=range(14),
)
def test_a_refusal_names_its_cause(data, words):
    with pytest.raises(achar.LoadError, match=words):
        opened(data)


@pytest.mark.memory
def test_large_arrays_are_read_once_and_only_when_asked_for(tmp_path):
    array = np.arange(40 * MB // 8)
    for dump in partial(pickle.dump, protocol=4), joblib.dump:
        with open(tmp_path / "a", "wb") as file:
            dump({"w": array}, file)
        assert peak_of(achar.open, tmp_path / "a")[1] < 5 * MB
        ours, peak = peak_of(achar.load, tmp_path / "a")
        assert peak < 50 * MB
        assert np.array_equal(ours["w"], array)
    assert np.array_equal(achar.load(tmp_path / "a", mmap=True)["w"], array)
