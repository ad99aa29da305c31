import io
import pickle

import numpy as np
import pandas as pd
import pytest

import achar


def reloaded(obj):
    file = io.BytesIO()
    achar.save(obj, file)
    return achar.load(io.BytesIO(file.getvalue()), trust=True)


def mixed():
    frame = pd.DataFrame(
        {
            "loss": [0.5, np.nan, 2.5],
            "epochs": pd.array([3, None, 4], dtype="Int64"),
            "done": pd.array([True, None, False]),
            "grade": pd.Categorical(["b", None, "a"], categories=["b", "a"], ordered=True),
            "began": pd.date_range("2021-03-01", periods=3, unit="s"),
            "ended": pd.date_range("2021-03-01", periods=3, tz="UTC"),
            "word": ["x", None, "é"],
            "label": pd.array(["x", None, "z"], dtype="string"),
        }
    )
    frame["objects"] = pd.Series(["x", "y", "z"], dtype=object)
    frame.index = pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["model", None])
    frame.attrs["source"] = "sweep"
    return frame


class Table(pd.DataFrame):
    _metadata = ["unit"]


SAMPLES = {
    "mixed": mixed,
    "empty": pd.DataFrame,
    "no columns": lambda: pd.DataFrame(index=range(2, 9, 3)),
    "no rows": lambda: mixed().iloc[:0],
    "repeated labels": lambda: pd.DataFrame([[1, 2], [3, 4]], index=[0, 0], columns=["a", "a"]),
    "unique labels": lambda: pd.DataFrame({"a": [1]}).set_flags(allows_duplicate_labels=False),
    "wide": lambda: pd.DataFrame(np.arange(600.0).reshape(2, 300)),
    "transposed": lambda: pd.DataFrame({"a": [1, 2, 3], "b": 4}, mixed().index).T,
    "daily": lambda: pd.Series([1, 2], pd.date_range("2020", periods=2, tz="UTC"), name=("a", 1)),
    "tuples": lambda: pd.Series([1], pd.Index([(1, 2)], tupleize_cols=False)),
    "many strings": lambda: pd.Series([f"é{i}" if i % 7 else None for i in range(3000)])[5:],
    "periods": lambda: pd.Series(pd.period_range("2020", periods=2, freq="M")),
    "intervals": lambda: pd.Series([1, 2], pd.interval_range(0, 2)),
    "bins": lambda: pd.cut(pd.Series([1, 5, 9]), 2),
    "sparse": lambda: pd.Series(pd.arrays.SparseArray([0, 1, 0])),
    "zone": lambda: pd.Series(
        pd.date_range("2021-11-07", periods=4, freq="h", tz="America/Denver")
    ),
    "holidays": lambda: pd.Series(0, pd.bdate_range("2021", periods=2, freq="C", weekmask="Mon")),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_it_comes_back(name):
    make = SAMPLES[name]
    saved = make()
    same = pd.testing.assert_frame_equal if saved.ndim == 2 else pd.testing.assert_series_equal
    for loaded in reloaded(saved), pickle.loads(achar.pickle.dumps(saved)):
        same(loaded, saved, check_exact=True, check_index_type=True)
        assert loaded.attrs == saved.attrs
        assert achar.fingerprint(loaded) == achar.fingerprint(make())


def test_all_the_samples_have_different_fingerprints():
    assert len({achar.fingerprint(make()) for make in SAMPLES.values()}) == len(SAMPLES)


def test_columns_are_named_members(tmp_path):
    achar.save({"log": mixed(), "lr": pd.Series([0.1])}, tmp_path / "log.npz")
    with np.load(tmp_path / "log.npz") as members:
        np.testing.assert_array_equal(members["log.loss"], [0.5, np.nan, 2.5])
        assert members["log.epochs.mask"].tolist() == [False, True, False]
        assert members["log.grade.codes"].tolist() == [0, -1, 1]
        assert members["lr"].tolist() == [0.1]


@pytest.mark.parametrize("cls", [pd.DataFrame, Table])
def test_lazy_copies_stay_apart(cls):
    first = cls({"a": [1, 2], "b": pd.array([1, 2]), "c": pd.Categorical([1, 2])})
    both = first, first.iloc[:]
    for one, other in reloaded(both), pickle.loads(achar.pickle.dumps(both)):
        one.iloc[0, 0] = one.iloc[0, 1] = one.iloc[0, 2] = 2
        assert type(one) is cls and other.iloc[0].tolist() == [1, 1, 1]


def test_a_fingerprint_ignores_history():
    frame = mixed()
    expected = achar.fingerprint(frame)
    frame.loc[("a", 2)], frame.index.is_unique
    longer = pd.concat([frame.iloc[:1], frame.iloc[1:], frame.rename(index={"b": "c"})])
    assert achar.fingerprint(frame) == achar.fingerprint(longer.iloc[:3]) == expected

    hidden = pd.array([1, 2])
    hidden[1] = None
    assert achar.fingerprint(pd.Series(hidden, [0, 1])) == achar.fingerprint(
        pd.Series([1, None], dtype="Int64")
    )


def test_a_difference_is_named_by_its_column():
    changed = mixed()
    changed.iloc[0, 0] = 1
    [difference] = achar.why_different(mixed(), changed)
    assert difference.startswith("obj.loss")


def test_a_subclass_keeps_its_metadata():
    metres, feet = Table({"a": [1]}), Table({"a": [1]})
    metres.unit, feet.unit = "m", "ft"
    assert reloaded(metres).unit == "m"
    assert achar.fingerprint(metres) != achar.fingerprint(feet)
