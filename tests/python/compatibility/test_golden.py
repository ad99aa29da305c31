"""What earlier releases stored keeps loading."""

import asyncio
import collections
import datetime
import decimal
import inspect
import io
import os
import pickle
import random
import sys
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import achar

FIRST = Path(__file__).parents[2] / "golden" / "1"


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


def test_the_float_codec():
    found, steps = achar.load(FIRST / "floats.npz"), range(8192)
    assert found["nibbles"].tolist() == [2.0**-60 if i == 5 else 1 + i % 97 for i in steps]
    assert found["rotated"].tolist() == [-(2.0 ** (i % 99)) for i in steps[:999]]
    assert found["halves"].tolist() == [i % 7 for i in steps[:999]]
    assert found["wide"].tolist() == list(steps[:300])
    assert found["bytes"].tolist() == [i % 256 for i in steps]
    assert found["blocks"].tolist() == [0] * 200_000 + [1] * 200_000 + [2] * 200_000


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


@pytest.mark.filterwarnings("ignore:achar. results may round")
def test_checkpoints():
    store = achar.Checkpoints(FIRST / "checkpoints")
    assert (store.resume(), store.best_step()) == (({"epoch": 2}, 5), 5)
    assert random.random() == random.Random(1).random()
    assert np.random.rand() == np.random.RandomState(1).rand()


def test_a_diverged_run():
    store = achar.Checkpoints(FIRST / "diverged")
    with pytest.warns(UserWarning, match="not finite: 3"):
        assert (store.resume()[1], store.best_step()) == (2, 2)


def test_a_distributed_checkpoint():
    with achar.open(FIRST / "distributed") as archive:
        assert (archive["weight"].tolist(), archive.metadata) == ([0, 1, 2, 3], {"epoch": 2})


def test_a_distributed_checkpoint_with_a_wrapper_and_numbers():
    with achar.open(FIRST / "distributed-wrapper") as archive:
        found = {name: archive[name].tolist() for name in archive}
        assert found == {"half": [[1], [1]], "pair.a": [1, 2], "pair.b": [3, 4]}
        assert archive.metadata == {"loss": 0.5, "best": "inf"}


def test_some_archive_names_each_rebuilding_function():
    named = set()
    for path in FIRST.glob("**/*.npz"):
        with achar.open(path) as archive:
            named.update(archive.needs)
    lines = (FIRST / "rebuilding.txt").read_text().splitlines()
    assert {f"achar._rebuild.{line.split()[0]}" for line in lines} - named == set()


def test_array_subclasses():
    arrays = achar.load(FIRST / "arrays.npz", trust=True)
    measured, masked, noted = arrays["measured"], arrays["masked"], arrays["noted"]
    assert type(measured).__name__ == "Measured"
    assert (measured.tolist(), measured.unit) == ([0, 1, 2], "m")
    assert masked.filled().tolist() == [1, -7, 3] and masked.data[1] == 2 and masked.hardmask
    assert (noted.tolist(), noted.dtype.metadata) == ([1, 1], {"unit": "s"})


@pytest.fixture
def objects():
    return achar.load(FIRST / "objects.npz", trust=True)


def test_standard_objects(objects):
    waiting, thread, closed = objects["queue"], objects["thread"], objects["closed"]
    assert (waiting.maxsize, waiting.get_nowait(), waiting.get_nowait()) == (3, "first", "second")
    assert (thread.name, thread.daemon, thread.is_alive()) == ("loader", True, False)
    assert closed.closed and closed.name == os.devnull and isinstance(closed, io.TextIOBase)
    assert (objects["variable"].name, objects["variable"].get()) == ("depth", 4)
    assert objects["dead"]() is None
    objects["buffer"][2] = 9
    assert objects["view"].tolist() == [[9, 3], [4, 5]]


def test_objects_that_hold_code(objects):
    node, proxy = objects["node"], objects["proxy"]
    assert node.peers[node] == 1 and node in node.group
    assert objects["method"].__self__ is node and objects["method"]() == "I am a"
    assert (objects["module"].__name__, objects["module"].rate) == ("settings", 0.5)
    assert eval(objects["code"]) == 42 and objects["shift"](1) == 11
    assert (type(proxy).__name__, proxy.__wrapped__, proxy._self_tag) == ("Tagged", [1, 2], "pair")


def test_sentinels_become_those_of_the_loading_script(run_script):
    script = """
        import sys, achar

        class Missing:
            def __reduce__(self):
                return "MISSING"

        MISSING, UNSET = Missing(), object()
        objects = achar.load(sys.argv[1], trust=True)
        print(objects["singleton"] is MISSING, objects["sentinel"] is UNSET)
    """
    assert run_script(script, FIRST / "objects.npz") == "True True\n"


def test_hints(objects):
    alias = objects["alias"]
    (item,) = alias.__type_params__
    assert (alias.__name__, item.__name__, alias.__value__) == ("Items", "item", list[item])
    assert objects["forward"] == typing.ForwardRef("Later")
    assert achar.load(FIRST / "annotator.npz", trust=True)(1) == {"x": int, "return": float}


def test_a_recursive_alias():
    if sys.version_info < (3, 12):
        with pytest.raises(achar.LoadError, match=r"alias Tree needs Python 3\.12"):
            achar.load(FIRST / "recursive-alias.npz", trust=True)
    else:
        tree = achar.load(FIRST / "recursive-alias.npz", trust=True)
        assert (tree.__name__, tree.__value__) == ("Tree", list[tree] | int)


def test_a_sentinel_in_a_frozendict():
    if sys.version_info < (3, 15):
        with pytest.raises(achar.LoadError, match="frozendict"):
            achar.load(FIRST / "sentinel.npz", trust=True)
    else:
        options = achar.load(FIRST / "sentinel.npz", trust=True)
        assert repr(options) == "frozendict({'rate': <unset>})"
        assert (options["rate"].__name__, options["rate"].__module__) == ("UNSET", "__main__")


def test_an_external_object():
    corpus = ["given"]
    loaded = achar.load(FIRST / "external.npz", external={"corpus": corpus})
    assert loaded["corpus"] is corpus and loaded["epoch"] == 2


def test_tables():
    tables = achar.load(FIRST / "tables.npz", trust=True)
    mixed, matrix, series = tables["mixed"], tables["matrix"], tables["series"]
    assert list(mixed) == ["count", "size", "when", "name"] and mixed.attrs == {"source": "golden"}
    pd.testing.assert_index_equal(mixed.index, pd.RangeIndex(2, 6, 2, name="row"), exact=True)
    assert mixed["count"].dtype == "Int32" and mixed["count"].tolist() == [1, pd.NA]
    assert mixed["size"].tolist() == ["big", "small"] and mixed["size"].max() == "big"
    assert str(mixed["when"][4]) == "2000-01-02 09:00:00+09:00"
    assert mixed["name"].dtype == "string[python]" and mixed["name"].tolist() == ["né", pd.NA]
    np.testing.assert_array_equal(matrix, np.eye(2, 300, dtype=np.int8), strict=True)
    assert matrix.index.tolist() == [("a", 1), ("b", 2)]
    assert matrix.index.names == ["letter", "number"]
    assert (series.name, series.tolist(), series["2000-01-02"]) == ("sales", [3, 4], 4)
    assert (series.index.name, series.index.freqstr) == ("day", "D")
    classes = [type(each).__name__ for each in tables["sparse"]]
    assert classes == ["csr_array", "coo_matrix", "dia_array"]
    assert [each.toarray().tolist() for each in tables["sparse"]] == [[[0, 1.5], [2.5, 0]]] * 3


@pytest.mark.parametrize("name", ["cached.npz", "stream.pkl"])
def test_a_cached_function_and_method(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if name == "cached.npz":
        cached = achar.load(FIRST / name, trust=True)
    else:
        cached = pickle.loads((FIRST / name).read_bytes())["cached"]
    square, scaler = cached["function"], cached["object"]
    for _ in range(2):
        assert (square(4), scaler.scale(5)) == (16, 15)
    assert capsys.readouterr().out == "square 4\nscale 5\n"
    square.clear()
    assert (square(4), scaler.scale(5)) == (16, 15)
    assert capsys.readouterr().out == "square 4\n"
    assert cached["decorator"](lambda x: -x)(2) == -2
    assert len(os.listdir("results")) == 3
    cached["decorator"].clear()
    assert os.listdir("results") == []


def test_a_cached_coroutine_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cube = achar.load(FIRST / "awaited.npz", trust=True)
    assert [asyncio.run(cube(2, label)) for label in "ab"] == [(8, "a")] * 2
    assert (cube.explain(2), [entry.arguments for entry in cube.entries()]) == ([], ["x=2"])


def test_a_pickle_stream():
    stream = pickle.loads((FIRST / "stream.pkl").read_bytes())
    assert stream["save"] is achar.save
    assert stream["add"](stream["array"]).tolist() == [1, 2, 3]


def test_achars_own_functions_and_objects():
    public = achar.load(FIRST / "public.npz", trust=True)
    for module, held in (achar, public["names"]), (achar.pickle, public["pickle"]):
        assert held == {name: getattr(module, name) for name in held}
    assert (len(public["names"]), len(public["pickle"])) == (19, 5)
    assert (public["partial"].func, public["partial"].keywords) == (achar.save, {"compress": True})
    assert repr(public["store"]) == "Checkpoints('/runs', keep=2, per_rank=False)"
    assert public["wrapped"](1) == 2
    public["random"].restore()
    assert random.random() == random.Random(1).random()
    assert np.random.rand() == np.random.RandomState(1).rand()


def test_achars_own_errors():
    public = achar.load(FIRST / "public.npz", trust=True)
    assert type(public["error"]) is achar.CorruptError and str(public["error"]) == "a bad checksum"
    error = public["argument error"]
    assert isinstance(error, achar.SaveError) and isinstance(error, ValueError)
    assert str(error) == "two tensors would both be named 'a.b'"
    on_call, on_attribute = public["placeholder errors"]
    placeholder = achar.Placeholder("Net", "it is gone")
    with pytest.raises(on_call):
        placeholder()
    with pytest.raises(on_attribute):
        placeholder.forward()


def test_what_a_manager_held():
    cache, scores, count, lock, seen = achar.load(FIRST / "managed.npz", trust=True)
    with lock:
        cache["seen"].append(2)
    assert (seen[:], scores.best, count.value) == ([1, 2], 0.5, 3)


def test_a_stopped_run_goes_on(resume_golden, tmp_path):
    resumed, unbroken = resume_golden("script")
    assert "at step 8" in resumed.stderr and resumed.stdout == unbroken.stdout
    assert (tmp_path / "resumed/log.txt").read_text() == (tmp_path / "log.txt").read_text()


@pytest.mark.parametrize("name", ["script_with_globals", "script_with_hooks"])
def test_a_scripts_own_state_is_resumed(resume_golden, name):
    resumed, unbroken = resume_golden(name)
    assert resumed.stdout.split("\n") == ["3", unbroken.stdout.split("\n")[1], ""]


def test_what_code_captures_by_reference(monkeypatch):
    monkeypatch.setenv("GOLDEN_TOKEN", "another")
    read, locate = achar.load(FIRST / "captured.npz", trust=True)
    assert read() == ("Bearer another", 4)
    assert os.path.isabs(locate()) and os.path.basename(locate()) == "samples_without_torch.py"


def test_a_stopped_run_reads_its_credential_again(resume_golden):
    resumed, _ = resume_golden("script_with_token")
    assert "at step 2" in resumed.stderr and resumed.stdout == "Bearer renewed-0123456789\n"


def test_a_rank_that_was_seeded_like_the_saver_goes_on_like_it(run_script):
    script = """
        import random, sys, achar
        random.seed(0)
        achar.Checkpoints(sys.argv[1]).resume()
        print(random.random())
    """
    drawn = run_script(script, FIRST / "shared-by-ranks", env={"RANK": "1", "WORLD_SIZE": "2"})
    unbroken = random.Random(0)
    assert float(drawn) == [unbroken.random(), unbroken.random()][1]
