"""Objects that load without trust, and a strict comparison for them."""

import argparse
import array
import collections
import datetime as dt
import decimal
import fractions
import pathlib
import types
import uuid

import numpy as np


def standard():
    annotated = collections.OrderedDict(a=1)
    annotated._metadata = {"": {"version": 1}}
    zone = dt.timezone(dt.timedelta(hours=-3), "west")
    return {
        "atoms": [None, True, -1, 2**70, -0.0, float("inf"), "é\ud800", b"\0\xff", b"", 1 - 2j],
        "singletons": [..., NotImplemented, type(None), int, list],
        "containers": [(), (1, (2,)), {1, "a"}, frozenset({(1, 2)}), {(0, 1): [], 2.5: {}}],
        "bytearray": [bytearray(b"\xfe"), bytearray()],
        "ranges": [range(1, 9, 2), slice(None, 3, -1)],
        "ordered": annotated,
        "default": collections.defaultdict(list, a=[1]),
        "nested default": collections.defaultdict(
            collections.Counter, a=collections.Counter("aab")
        ),
        "deque": [collections.deque([1, collections.deque([2])], maxlen=5), collections.deque()],
        "wrappers": [
            collections.ChainMap({"a": 1}, {}),
            collections.UserDict(a=1),
            collections.UserList([1]),
        ],
        "namespaces": [types.SimpleNamespace(lr=0.1), argparse.Namespace(epochs=3)],
        "moments": [dt.date(2020, 2, 29), dt.time(1, 2, fold=1), dt.timedelta(-1, 2, 3)],
        "zoned": [dt.datetime(2001, 2, 3, 4, tzinfo=zone), dt.datetime(1, 1, 1, tzinfo=dt.UTC)],
        "numbers": [decimal.Decimal("1.10"), fractions.Fraction(-1, 3)],
        "paths": [pathlib.Path("/a/b"), pathlib.PureWindowsPath("c:/d")],
        "uuid": uuid.UUID(int=7),
        "array": array.array("h", [1, -2]),
    }


def numpy():
    record = np.dtype([("a", "<i2"), (("title", "b"), "<f8", (2,))], align=True)
    mixed = np.array([(1, "x"), (2, [3])], dtype=[("n", "i4"), ("o", "O")])
    return {
        "dense": [np.arange(6.0).reshape(2, 3), np.asfortranarray(np.eye(2, 3)), np.zeros((0, 2))],
        "permuted": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
        "kinds": [np.array(True), np.array(["é", "ab"]), np.array([b"x"]), np.ones(2, "c8")],
        "dates": [np.array(["2020-01-01"], "M8[D]"), np.array([3], "m8[25s]")],
        "records": [np.ones(2, record), np.ones(2, record).view(np.recarray), mixed],
        "objects": np.array([{"a": 1}, None, (1, 2)], dtype=object),
        "scalars": [np.float32(0.1), np.int64(-3), np.bool_(True), np.str_("é"), np.str_("")],
        "other scalars": [np.bytes_(b"a"), np.datetime64("2020-01"), np.ones(1, record)[0]],
        "types": [np.dtype(">u2"), np.dtype("f4", metadata={"unit": "m"}), record, np.float16],
    }


def numpy_in_archives():
    """NumPy's own pickles of these need trust."""
    return {
        "masked": np.ma.array([1, 2, 3], mask=[0, 1, 0], fill_value=7),
        "strings": np.array(["a", "long" * 9], np.dtypes.StringDType()),
        "memory": memoryview(bytearray(8)).cast("i"),
    }


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, np.ndarray | np.generic):
        assert (got.dtype, got.shape, repr(got)) == (wanted.dtype, wanted.shape, repr(wanted))
    elif isinstance(wanted, dict):
        assert_same(list(got.items()), list(wanted.items()))
        assert getattr(got, "__dict__", None) == getattr(wanted, "__dict__", None)
    elif isinstance(wanted, list | tuple):
        for mine, theirs in zip(got, wanted, strict=True):
            assert_same(mine, theirs)
    else:
        assert got == wanted
        assert isinstance(wanted, set | memoryview) or repr(got) == repr(wanted)
