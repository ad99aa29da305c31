"""Frames, sparse matrices and generators that load without trust. Each function gives a dict."""

import datetime
import zoneinfo

import numpy as np
import pandas as pd
from scipy import sparse


def tables():
    days = pd.date_range("2020-03-28", periods=3)
    columns = {
        "int": [1, 2, 3],
        "float": [1.5, np.nan, 3.0],
        "other int": [4, 5, 6],
        "bool": [True, False, True],
        "text": ["a", None, "ü"],
        "string": pd.array(["a", None, "c"], "string[python]"),
        "objects": [1, "a", {"b": [2]}],
        "category": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
        "binned": pd.cut([1, 5, 9], 2),
        "Int8": pd.array([1, None, 3], "Int8"),
        "Float64": pd.array([1.5, None, 3]),
        "boolean": pd.array([True, None, False]),
        "naive": days,
        "later": days + pd.Timedelta(1, "h"),
        "utc": days.tz_localize("UTC"),
        "paris": days.tz_localize("Europe/Paris"),
        "fixed": days.tz_localize(datetime.timezone(datetime.timedelta(hours=2))),
        "span": days - days[0],
        "month": days.to_period("M"),
        "interval": pd.interval_range(0, 3),
        "scalars": [days[0].tz_localize("Asia/Tokyo"), pd.NaT, pd.Timedelta(1)],
        "more scalars": [pd.NA, pd.Period("2020Q1"), pd.Interval(0, 1)],
    }
    indexes = {
        "range": pd.RangeIndex(2, 8, 2, name="n"),
        "labels": pd.Index(["a", "b", "c"]),
        "tuples": pd.Index([(1, 2), (3, 4), None], tupleize_cols=False),
        "levels": pd.MultiIndex.from_arrays([["a", "a", None], days], names=["k", None]),
        "days": days.tz_localize("America/New_York"),
        "weekdays": pd.date_range("2020", periods=3, freq="B"),
        "quarters": pd.date_range("2020", periods=3, freq="QS"),
        "spans": pd.timedelta_range(0, periods=3, freq="2h"),
        "periods": days.to_period("W"),
        "intervals": pd.interval_range(0, 3, closed="left"),
        "categories": pd.CategoricalIndex(["a", "b", "a"]),
    }
    noted = pd.DataFrame(np.eye(2)).set_flags(allows_duplicate_labels=False)
    noted.attrs["unit"] = "m"
    return {
        "mixed": pd.DataFrame(columns),
        "no rows": pd.DataFrame(columns)[:0],
        "no columns": pd.DataFrame(index=[1, 2]),
        "noted": noted,
        "equal labels": pd.DataFrame([[1, "a", 2]], columns=[0, 0, 0]),
        "pivoted": pd.DataFrame(np.eye(3), columns=indexes["levels"]),
        "wide": pd.DataFrame(np.ones((2, 300))),
        **{f"column {name}": pd.Series(values, name=name) for name, values in columns.items()},
        **{f"index {name}": pd.Series([1, 2, 3], index) for name, index in indexes.items()},
    }


def matrices():
    dense = np.array([[0, 1.5, 0, 0], [2, 0, 0, 3]], np.float32)
    return {
        f"{layout}_{kind} {shape}": getattr(sparse, f"{layout}_{kind}")(values)
        for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
        for kind, shape, values in (("array", "full", dense), ("matrix", "empty", dense * 0))
    }


def generators():
    kinds = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
    used = {kind: np.random.Generator(getattr(np.random, kind)(1)) for kind in kinds}
    used |= {
        "legacy": np.random.RandomState(1),
        "legacy PCG64": np.random.RandomState(np.random.PCG64(1)),
    }
    for generator in used.values():
        generator.standard_normal(3)
    return used


def zoned_times():
    return {"paris": datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))}
