"""Frames, sparse matrices and generators load without trust, and damaged ones are refused."""

import copyreg
import io
import pickle
import zoneinfo
from functools import partial
from pathlib import Path

import numpy as np
import old_frames
import pandas as pd
import pytest
import rich_samples
from scipy import sparse
from stream_archives import archive_of

import achar
from achar._native.walk import Global, Recipe

WAYS = ["archive", 2, 5]


def saved(obj, way="archive"):
    if way != "archive":
        return archive_of(pickle.dumps(obj, way))
    achar.save(obj, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def again(obj, way, **options):
    return achar.load(saved(obj, way), **options)


class Reduced:
    """Is saved as these parts of a reduction."""

    def __init__(self, *parts):
        self.parts = parts

    def __call__(self):
        raise AssertionError("only what a load makes of this is called")


achar.register(Reduced, lambda reduced: Recipe(*reduced.parts))


def changed(obj, **fields):
    """The object as its library pickles it, with these fields of its state replaced."""
    return Reduced(copyreg.__newobj__, (type(obj),), obj.__reduce_ex__(2)[2] | fields)


def with_state(obj, state):
    return Reduced(*obj.__reduce_ex__(2)[:2], state)


def ours(name, *args):
    return Reduced(Global("achar._rebuild", name), args)


@pytest.mark.parametrize("way", WAYS)
def test_tables(way):
    tables = rich_samples.tables()
    for name, got in again(tables, way).items():
        wanted = tables[name]
        is_frame = isinstance(wanted, pd.DataFrame)
        compare = pd.testing.assert_frame_equal if is_frame else pd.testing.assert_series_equal
        compare(got, wanted, check_index_type=True, check_exact=True, obj=name)
        assert got.attrs == wanted.attrs


@pytest.mark.parametrize("release", ["1.1.5", "1.3.5", "1.5.3"])
def test_the_pickles_of_old_pandas(release):
    tables, scalars, missing = achar.load(Path(__file__).parent / "old_pandas" / f"{release}.pkl")
    wanted_tables, wanted_scalars, _ = old_frames.samples()
    assert [table.to_csv() for table in tables] == [table.to_csv() for table in wanted_tables]
    assert [dtype.kind for dtype in tables[0].dtypes] == list("iOOiMmO")
    assert tables[2].index.freq == "D"
    assert repr(scalars) == repr(wanted_scalars)
    assert missing is pd.NaT


def test_a_sparse_array_of_scipy_before_1_11():
    stream = pickle.dumps(sparse.csr_array(np.eye(2)), 2).replace(b"._csr\n", b"._arrays\n")
    assert achar.load(io.BytesIO(stream)).toarray().tolist() == [[1, 0], [0, 1]]


def test_the_kinds_of_numpys_types_are_data():
    assert again([np.number, np.integer], 5) == [np.number, np.integer]


def test_a_frame_may_hold_itself_and_can_be_written_to():
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    frame.attrs["within"] = [frame]
    got = again(frame, 5)
    assert got.attrs.pop("within")[0] is got
    got.loc[0, "a"] = 7
    assert got.to_numpy().tolist() == [[7, 0.5], [2, 1.5]]


def test_a_frame_keeps_the_attributes_that_it_lists():
    frame = pd.DataFrame({"a": [1]})
    vars(frame).update(_metadata=["source"], source="survey")
    assert again(again(frame, 5), 5).source == "survey"


def test_large_frames_are_within_the_limits():
    wide = pd.DataFrame(np.asfortranarray(np.ones((400, 400)))).astype({0: int})
    long = pd.Series(["long" * 1000] * 5000, dtype="string[python]")
    got = again([wide, long], 5)
    assert got[0].equals(wide)
    assert got[1].equals(long)


class Survey(pd.DataFrame):
    pass


@pytest.mark.parametrize("way", WAYS)
def test_other_frames_load_with_the_listed_names(way):
    frame = Survey({"a": pd.arrays.SparseArray([0, 1]), "b": pd.Categorical([1, 2])})
    frame.index = pd.date_range("2020", periods=2, freq=pd.DateOffset(months=2))
    with pytest.raises(achar.UntrustedError) as refusal:
        again(frame, way)
    got = again(frame, way, trust=eval(str(refusal.value).rpartition("trust=")[2]))
    assert type(got) is Survey
    pd.testing.assert_frame_equal(got, frame)


@pytest.mark.parametrize("way", [0, *WAYS])
def test_sparse_matrices(way):
    matrices = rich_samples.matrices() | {"noted": sparse.csr_array(np.eye(2))}
    matrices["noted"].note = "mine"
    loaded = again(matrices, way)
    for name, got in loaded.items():
        wanted = matrices[name]
        assert (type(got), got.dtype, got.nnz) == (type(wanted), wanted.dtype, wanted.nnz)
        assert np.array_equal(got.toarray(), wanted.toarray())
    assert loaded["noted"].note == "mine"


@pytest.mark.parametrize("way", WAYS)
def test_generators_go_on_where_they_were(way):
    generators = rich_samples.generators()
    seeds = np.random.SeedSequence([1, 2], pool_size=8).spawn(2)[1]
    seeds.spawn(3)
    loaded, bits, got_seeds = again([generators, generators["Philox"].bit_generator, seeds], way)
    assert loaded["Philox"].bit_generator is bits
    assert got_seeds.state == seeds.state
    assert loaded["PCG64"].spawn(1)[0].random() == generators["PCG64"].spawn(1)[0].random()
    for name, got in loaded.items():
        assert got.standard_normal(5).tolist() == generators[name].standard_normal(5).tolist()


@pytest.mark.parametrize("way", WAYS)
def test_named_time_zones(way):
    times = rich_samples.zoned_times()
    assert again(times, way)["paris"].tzinfo is times["paris"].tzinfo


@pytest.mark.parametrize("way", WAYS)
def test_no_list_is_suggested_for_a_file_that_also_misuses_an_idiom(way):
    zone = zoneinfo.ZoneInfo("UTC")
    block = pd._libs.internals._unpickle_block
    with pytest.raises(achar.UntrustedError, match=r"trust=\[.*Survey'\]"):
        again([np.ones(1), zone, Survey], way)
    with pytest.raises(achar.UntrustedError, match=r"full trust.*getattr"):
        again([np.ones(1), zone, Survey, "text".upper], way)
    with pytest.raises(achar.UntrustedError, match=r"full trust.*partial"):
        again([block, Survey, partial(int, base=2)], way)
    with pytest.raises(achar.UntrustedError, match=r"calls functools\.partial"):
        again([block, partial(int, base=2)], way)


@pytest.mark.parametrize("way", [2, 5])
def test_masked_arrays_in_numpys_own_pickles(way):
    arrays = [
        np.ma.array(np.asfortranarray([[1, 2], [3, 4]]), mask=[[0, 1], [0, 0]], fill_value=7),
        np.ma.array([{}, "a"], mask=[1, 0]),
        np.ma.array([(1, 2.0)], "i1,f8", mask=[(0, 1)]),
    ]
    assert repr(again(arrays, way)) == repr(pickle.loads(pickle.dumps(arrays, way)))


def test_reading_a_value_still_builds_none_of_them():
    with achar.open(saved({"rng": np.random.default_rng(0), "step": 3}, 5)) as archive:
        assert archive.value("step") == 3
        assert isinstance(archive.value("rng"), achar.Placeholder)


def test_a_listed_name_is_used_without_its_check():
    matrix = changed(sparse.csr_array(np.eye(2)), indices=np.array([0, 9]))
    got = achar.load(saved(matrix), trust=[sparse.csr_array])
    assert got.indices.tolist() == [0, 9]


def damaged():
    frame, series = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}), pd.Series([1, 2])
    manager, (blocks, axes) = frame._mgr.__reduce__()
    make_block = blocks[0].__reduce__()[0]

    def placed(values, placement):
        block = Reduced(make_block, (values, placement, 2))
        return changed(frame, _mgr=Reduced(manager, ((block, blocks[1]), axes)))

    row, codes = np.ones((1, 2)), pd.Categorical(["a"])
    make_index, (_, levels) = pd.MultiIndex.from_tuples([(1, 2)]).__reduce__()[:2]
    csr = sparse.csr_array(np.eye(2))
    twister, philox = np.random.MT19937(0), np.random.Philox(0)
    far = twister.state | {"state": twister.state["state"] | {"pos": 10**6}}
    legacy = np.random.RandomState(0).__reduce__()[0]
    zone = Reduced(getattr, (zoneinfo.ZoneInfo, "_unpickle"))
    shared = ()
    for _ in range(60):
        shared = shared, shared
    keys = np.empty(2, object)
    keys[0] = shared
    return {
        "placement outside": placed(row, np.array([5])),
        "negative placement": placed(row, np.array([-1])),
        "placement twice": placed(row, slice(1, 2, 1)),
        "more rows than places": placed(np.ones((2, 2)), slice(0, 1, 1)),
        "short column": placed(np.ones((1, 1)), slice(0, 1, 1)),
        "a series' manager": changed(frame, _mgr=series._mgr),
        "short column of ours": ours("frame_columns", axes[1], axes[0], row[0], np.ones(1)),
        "short series": ours("frame_series", series.index, None, np.ones(1)),
        "code outside": with_state(codes, (codes.dtype, np.array([1], "i1"))),
        "code below": ours("frame_categorical", np.array([-2]), codes.categories, False),
        "objects as times": with_state(codes, (np.dtype("M8[s]"), np.array([{}]))),
        "level code": Reduced(
            make_index, (pd.MultiIndex, levels | {"codes": [np.ones(1, int)] * 2})
        ),
        "index of another class": Reduced(make_index, (np.ndarray, {"shape": 1})),
        "short mask": changed(pd.array([1, 2]), _mask=np.zeros(1, bool)),
        "zone from a file": ours("frame_zoned", np.zeros(1, "M8[s]"), "dateutil//etc/localtime"),
        "zone outside the database": Reduced(zone, ("../zoneinfo/UTC", 1)),
        "another attribute": Reduced(getattr, (zoneinfo.ZoneInfo, "from_file")),
        "keys without end": ours("frame_index", keys, None, None),
        "name without end": ours("frame_range", 0, 1, 1, shared),
        "vast categories": ours("frame_categorical", np.zeros(1, int), pd.RangeIndex(2**40), False),
        "sparse index": changed(csr, indices=np.array([0, 2])),
        "sparse pointer": changed(csr, indptr=np.array([0, 9, 2])),
        "sparse method": changed(csr, toarray=list),
        "coordinate": changed(csr.tocoo(), coords=(np.array([0, -1]), np.array([0, 1]))),
        "diagonal": changed(csr.todia(), offsets=np.array([2**31 - 1], "i4")),
        "key": changed(csr.todok(), _dict={(2, 0): 1.0}),
        "listed column": changed(csr.tolil(), rows=[[0], [2]]),
        "listed values": changed(csr.tolil(), rows=[[0, 1], []]),
        "vast rows": ours("sparse_make", "lil_array", (10**9, 1), *[np.zeros(0, int)] * 3),
        "position": with_state(twister, (far, None)),
        "legacy position": Reduced(legacy, ("MT19937",), far),
        "oldest position": Reduced(legacy, (), ("MT19937", far["state"]["key"], 10**6, 0, 0.0)),
        "buffer position": with_state(philox, (philox.state | {"buffer_pos": -9}, None)),
        "global generator": Reduced(legacy, (np.random.get_bit_generator(),), twister.state),
        "other bits": Reduced(twister.__reduce__()[0], (list,)),
        "vast pool": with_state(np.random.SeedSequence(0), (0, 0, bytes(10**4), 10**4, ())),
    }


DAMAGED = {name: saved(obj).getvalue() for name, obj in damaged().items()}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_refused(name):
    with pytest.raises(achar.LoadError) as refusal:
        achar.load(io.BytesIO(DAMAGED[name]))
    assert "needs" not in str(refusal.value)
