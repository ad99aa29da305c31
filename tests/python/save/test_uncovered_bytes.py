"""A file holds no bytes but those of the saved arrays' elements and fields."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import achar
import achar.pickle

SECRET = b"\xa5\x5a\xc3\x3c"
ROW = np.dtype([("age", "i8"), ("name", "S16"), ("score", "f8")])


def stored(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def hide_all_but(memory, views):
    for byte, value in enumerate(SECRET):
        memory.reshape(-1).view("u1")[byte :: len(SECRET)] = value
    for view in views:
        view[...] = 7
    return views


def columns():
    table = np.empty((70_000, 5))
    return hide_all_but(table, [table[::-1, :4], table[:, 3]])


def windows():
    table = np.empty((500, 5))
    hide_all_but(table, [table[:, :2]])
    return [sliding_window_view(table[:, :2], 50, axis=0)[::3, :, ::2]]


def fields(*selections, dtype=ROW):
    records = np.empty(60, dtype)
    return hide_all_but(records, [records[selection] for selection in selections])


def nested():
    inner = ROW[["age", "score"]]
    records = np.empty(9, [("id", "i4"), ("none", inner, 0), ("visits", inner, (2, 3))])
    return hide_all_but(records, [records["id"], records["visits"]]) and [records]


SAMPLES = {
    "columns": columns,
    "windows": windows,
    "fields": lambda: fields(["age", "score"]),
    "reordered fields": lambda: fields(["score", "age"]),
    "fields and one of them": lambda: fields(["age", "score"], "score"),
    "two selections": lambda: fields(["age"], ["score", "age"]),
    "strided fields": lambda: [fields(["age", "score"])[0][::-2]],
    "record array": lambda: [fields(["age", "score"])[0].view(np.recarray)],
    "record": lambda: [fields(["age", "score"])[0][3]],
    "nested": nested,
}


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("way", ["save", "compress", "background", "pickle"])
def test_only_covered_bytes_are_written(tmp_path, sample, way):
    views, path = SAMPLES[sample](), tmp_path / "part.npz"
    if way == "pickle":
        data = achar.pickle.dumps(views)
        loaded = achar.pickle.loads(data)
    else:
        if way == "background":
            achar.save_async(views, path).result()
        else:
            achar.save(views, path, compress=way == "compress")
        data, loaded = stored(path), achar.load(path)
    assert SECRET not in data
    for old, new in zip(views, loaded, strict=True):
        assert new.dtype == old.dtype
        assert np.array_equal(new, old)
    if len(views) == 2:
        assert np.shares_memory(*loaded)


def test_one_views_padding_may_be_anothers_field(tmp_path):
    records = np.array([(1, "kept", 2.0)] * 3, ROW)
    achar.save({"some": records[["age"]], "names": records["name"]}, tmp_path / "part.npz")
    assert achar.load(tmp_path / "part.npz")["names"].tolist() == [b"kept"] * 3
    assert np.load(tmp_path / "part.npz")["some"]["age"].tolist() == [1] * 3


def test_export_and_pandas_write_only_covered_bytes(tmp_path):
    first, second = columns()
    achar.export(
        {"a": first, "b": second, "c": SAMPLES["reordered fields"]()[0]}, tmp_path / "a.npz"
    )
    achar.save([pd.DataFrame(first, copy=False), second], tmp_path / "b.npz")
    assert SECRET not in stored(tmp_path / "a.npz") + stored(tmp_path / "b.npz")


def test_random_views_keep_exactly_their_bytes():
    random = np.random.default_rng(0)
    for _ in range(300):
        memory, used = random.integers(1, 256, 600, "u1"), np.zeros(600, bool)
        shape = random.integers(1, 5, 3)
        place = {"shape": (2, *shape), "strides": (0, *random.integers(0, 20, 3))}
        other = {"shape": (2, *shape[::-1]), "strides": (0, *random.integers(0, 20, 3))}
        for layout in place, other:
            as_strided(used, **layout)[...] = True
        file = io.BytesIO()
        achar.save([as_strided(memory, **layout) for layout in (place, other)], file)
        span = np.load(io.BytesIO(file.getvalue()))["__achar__/spans/0"]
        assert np.array_equal(span, (memory * used)[: len(span)])


def test_strides_that_repeat_bytes_endlessly_are_saved_quickly(tmp_path):
    view = as_strided(np.arange(4000, dtype="u2"), (2,) * 30, range(100, 220, 4))
    achar.save(view, tmp_path / "view.npz")
    assert achar.load(tmp_path / "view.npz")[(1,) * 30] == view[(1,) * 30]
