"""Tables that old releases of pandas can make too. As a script, it pickles them into a folder."""

import datetime
import pickle
import sys
from pathlib import Path

import pandas as pd


def samples():
    zone = datetime.timezone(datetime.timedelta(hours=9))
    days = pd.date_range("2020-01-01", periods=3, tz=zone)
    frame = pd.DataFrame(
        {
            "count": [3, 1, 2],
            "word": ["a", "é", "a"],
            "kind": pd.Categorical([0.5, 1.5, 0.5]),
            "maybe": pd.array([1, None, 3], "Int64"),
            "day": days,
            "wait": pd.to_timedelta([1, 2, 3], unit="h"),
            "month": pd.period_range("2020-01", periods=3, freq="M"),
        }
    )
    tables = [frame, frame.iloc[[2, 0, 1]], pd.Series([0.5, 1.5, 2.5], days, name="daily")]
    return tables, [days[0], pd.Timestamp(5), pd.Timedelta(7)], pd.NaT


if __name__ == "__main__":
    Path(sys.argv[1], f"{pd.__version__}.pkl").write_bytes(pickle.dumps(samples(), 4))
