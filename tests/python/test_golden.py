"""What earlier releases stored keeps loading."""

import collections
import datetime
import decimal
import inspect
import random
from pathlib import Path

import numpy as np
import pytest

import achar

FIRST = Path(__file__).parents[1] / "golden" / "1"


@pytest.mark.parametrize("path", sorted(FIRST.glob("**/*.npz")), ids=lambda path: path.name)
def test_the_command_verifies_each(path, command):
    assert command("verify", path).returncode == 0


def test_data():
    data = achar.load(FIRST / "data.npz")
    assert data["values"] == [None, True, 2**70, -0.5, "né", b"\0", {1}, {"a"}, (1j, range(3))]
    standard = [collections.OrderedDict(a=1), datetime.date(2000, 1, 2), decimal.Decimal("1.5")]
    assert data["standard"] == standard
    assert data["ring"][1] is data["ring"] and data["tied"] is data["grid"]
    assert data["column"].tolist() == [1, 5, 9] and np.shares_memory(data["column"], data["grid"])
    assert data["fortran"].flags.f_contiguous and (data["fortran"] == data["grid"] * 2).all()
    assert data["big/endian"].dtype == ">i2" and data["big/endian"].tolist() == [1, 2]
    assert (data["records"].tolist(), data["objects"].tolist()) == ([(1, "x")], [None, "x"])
    assert type(data["scalar"]) is np.float32 and data["scalar"] == 1.5
    with achar.open(FIRST / "data.npz") as archive:
        assert archive.metadata == {"note": "golden"}
        assert set(archive) == {"grid", "tied", "column", "fortran", "big%2Fendian", "records"}


def test_compressed_blocks():
    with achar.open(FIRST / "compressed.npz") as archive:
        assert archive.slice("arr_0")[::500_000].tolist() == [0, 1, 2]
    assert np.bincount(achar.load(FIRST / "compressed.npz")).tolist() == [500_000] * 3


def test_code():
    code = achar.load(FIRST / "code.npz", trust=True)
    colour, square, pair, box, failure = code["things"]
    assert colour is type(colour)(1) and colour.name == "RED"
    assert square.label == "Square of 12" and square == type(square)(2)
    assert pair._asdict() == {"left": 1, "right": 0}
    assert box.content == "x" and box.itself() is box and not box.lock.locked()
    assert (str(failure), failure.code) == ("7 at home", 7)
    assert code["factorial"](5) == 120 and code["factorial"].cache_info().currsize == 6
    bump, read = code["counter"]
    bump(), bump(2)
    assert read() == 3
    assert "nonlocal count" in inspect.getsource(bump)


@pytest.mark.filterwarnings("ignore:results may differ")
def test_checkpoints():
    store = achar.Checkpoints(FIRST / "checkpoints")
    assert (store.resume(), store.best_step()) == (({"epoch": 2}, 5), 5)
    assert random.random() == random.Random(1).random()
    assert np.random.rand() == np.random.RandomState(1).rand()


def test_a_distributed_checkpoint():
    with achar.open(FIRST / "distributed") as archive:
        assert (archive["weight"].tolist(), archive.metadata) == ([0, 1, 2, 3], {"epoch": 2})
