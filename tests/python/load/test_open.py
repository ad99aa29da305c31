"""`achar.open` and its `Archive`."""

import argparse
import io
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from archive_checks import assert_same, layout_samples
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from safetensors.numpy import save_file

import achar

TABLE = np.arange(4_000_000, dtype="i4").reshape(4000, 1000)


class Counting(io.BytesIO):
    reads = size = 0

    def read(self, size=-1):
        data = super().read(size)
        self.reads += 1
        self.size += len(data)
        return data


def saved(obj, **options):
    achar.save(obj, file := Counting(), **options)
    file.seek(0)
    return file


def test_it_is_a_read_only_mapping():
    with achar.open(saved({"a": np.ones(2), "b": [np.zeros(1)], "c": 3})) as archive:
        assert isinstance(archive, achar.Archive)
        assert (list(archive), len(archive)) == (["a", "b.0"], 2)
        assert "a" in archive and "c" not in archive and archive.get("c") is None
        assert archive.metadata == {}
        with pytest.raises(KeyError, match="c"):
            archive.slice("c")
        with pytest.raises(TypeError):
            archive["a"] = 1
        archive["a"][:] = 5
        kept = archive["a"]
    assert kept.tolist() == [1, 1]
    assert "closed" in repr(archive)
    with pytest.raises(ValueError, match="closed"):
        archive["a"]


def test_an_unknown_framework_is_refused():
    with pytest.raises(ValueError, match="'pt'"):
        achar.open(saved(1), framework="pt")


def test_needs_lists_imports():
    assert achar.open(saved([argparse.Namespace(), np.ones(1)])).needs == ["argparse.Namespace"]
    assert achar.open(saved([np.ones(1)])).needs == []


def test_value_looks_inside_objects_without_building_them():
    archive = achar.open(saved(argparse.Namespace(log=[{"loss": 0.5}], weight=np.ones(2))))
    assert archive.value("log") == [{"loss": 0.5}]
    assert archive.value("log.0.loss") == 0.5


def test_an_archive_that_is_dropped_closes_its_file(tmp_path):
    achar.save(np.ones(1), tmp_path / "a.npz")
    before = len(os.listdir("/dev/fd"))
    assert achar.open(tmp_path / "a.npz").slice("arr_0")[0] == 1
    assert len(os.listdir("/dev/fd")) == before


def test_it_keeps_to_the_version_that_it_opened(tmp_path):
    achar.save(np.ones(1), tmp_path / "a.npz")
    with achar.open(tmp_path / "a.npz") as archive:
        achar.save(np.zeros(1), tmp_path / "a.npz")
        assert archive["arr_0"] == 1


def test_other_formats(tmp_path):
    arrays = {"a": np.arange(6, dtype="f4").reshape(2, 3)}
    np.savez(tmp_path / "plain.npz", **arrays)
    np.savez_compressed(tmp_path / "deflated.npz", a=np.asfortranarray(arrays["a"]))
    save_file(arrays, tmp_path / "a.safetensors", {"by": "test"})
    for path in tmp_path.iterdir():
        with achar.open(path) as archive:
            assert_same(archive["a"], arrays["a"])
            assert_same(archive.slice("a")[1:, ::-2], arrays["a"][1:, ::-2])
            assert archive.metadata == ({"by": "test"} if path.suffix == ".safetensors" else {})
            assert archive.needs == []


def test_metadata_beyond_pythons_limits_is_a_load_error(tmp_path):
    save_file({"a": np.ones(1)}, tmp_path / "a.safetensors")
    index = f'{{"metadata": {{"n": {"1" * 5000}}}, "weight_map": {{"a": "a.safetensors"}}}}'
    (tmp_path / "index.json").write_text(index)
    with pytest.raises(achar.LoadError, match="too long a number"):
        achar.open(tmp_path / "index.json").metadata  # noqa: B018


def test_an_array_of_objects_is_listed_but_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", objects=np.array([{}]))
    with achar.open(tmp_path / "a.npz") as archive:
        assert list(archive) == ["objects"]
        for read in (lambda: archive["objects"], lambda: archive.slice("objects")[0]):
            with pytest.raises(achar.LoadError, match="objects"):
                read()


@pytest.mark.parametrize("compress", [False, True, "floats"])
def test_slices_equal_numpys(compress):
    arrays = layout_samples()
    archive = achar.open(saved(arrays, compress=compress))

    @given(st.data())
    def check(data):
        for name, array in arrays.items():
            if compress and name.startswith("large"):
                continue
            index = data.draw(basic_indices(array.shape, allow_newaxis=True))
            assert_same(archive.slice(name)[index], np.asarray(array[index]))

    check()


@pytest.mark.parametrize("rows", [[], [2], [2, -3, 2], np.array([1, 0]), range(2)])
def test_a_list_of_rows(rows):
    arrays = layout_samples() | {"hollow": np.zeros((3, 0))}
    archive = achar.open(saved(arrays))
    for name in ("permuted", "row", "hollow"):
        assert_same(archive.slice(name)[rows], arrays[name][list(rows)])
        assert_same(archive.slice(name)[rows, ::-2], arrays[name][list(rows), ::-2])


@pytest.mark.parametrize(
    ("index", "error"),
    [
        *((index, IndexError) for index in (2, -3, (0, 3), (0, 0, 0), (..., ...), [2])),
        *((index, TypeError) for index in (True, np.True_, [True, False], 0.0, "a", (0, [1]))),
    ],
)
def test_a_bad_index_is_refused(index, error):
    rows = achar.open(saved(np.ones((2, 3)))).slice("arr_0")
    assert (rows.shape, rows.dtype, len(rows)) == ((2, 3), "float64", 2)
    with pytest.raises(error):
        rows[index]


def test_only_what_is_asked_for_is_read():
    file = saved({"table": TABLE, "other": TABLE + 1})
    archive = achar.open(file)
    assert list(archive) == ["table", "other"] and archive._repr_html_()
    assert file.size < 64 << 10
    assert_same(archive.slice("table")[2000:2010], TABLE[2000:2010])
    assert file.size < 2.1 * (1 << 20)


def test_values_that_lie_apart_are_read_in_few_pieces():
    wide = TABLE.reshape(500, -1)
    file = saved({"wide": wide, "fortran": (wide + 1).T})
    archive = achar.open(file)
    assert_same(archive.slice("wide")[:, 3], wide[:, 3])
    assert_same(archive["fortran"], wide.T + 1)
    assert file.reads < 50


@pytest.mark.parametrize("compress", [False, True])
def test_a_flipped_bit_under_a_slice_is_caught(compress):
    noise = np.random.default_rng(0).integers(256, size=(4, 1 << 20), dtype="u1")
    data = bytearray(saved({"noise": noise}, compress=compress).getvalue())
    data[data.index(noise[2, 5000:5016].tobytes())] ^= 1
    archive = achar.open(io.BytesIO(data))
    assert_same(archive.slice("noise")[0, :9], noise[0, :9])
    for read in (lambda: archive.slice("noise")[2, 5000], lambda: archive["noise"]) * 2:
        with pytest.raises(achar.CorruptError, match="noise"):
            read()


def test_threads_share_an_archive():
    rows = achar.open(saved(TABLE)).slice("arr_0")
    with ThreadPoolExecutor(4) as pool:
        assert_same(np.stack(list(pool.map(rows.__getitem__, range(0, 4000, 20)))), TABLE[::20])


def test_a_notebook_gets_a_table_of_text(tmp_path):
    path = tmp_path / "<i>.safetensors"
    save_file({"<script>&\x1b\u202e": np.ones((2, 3), "f4")}, path)
    table = achar.open(path)._repr_html_()
    assert r"<td>&lt;script&gt;&amp;\x1b\u202e</td><td>float32</td><td>(2, 3)</td><td>24" in table
    assert "<i>" not in table
    assert "and 100 more" in achar.open(saved(list(np.ones((600, 1)))))._repr_html_()


def test_an_archive_is_refused_as_an_open_file(tmp_path):
    achar.save({"w": np.ones(2)}, tmp_path / "a.npz")
    with achar.open(tmp_path / "a.npz") as archive:
        with pytest.raises(achar.SaveError, match=r"obj\['data'\]: an Archive is an open file"):
            achar.save({"data": archive}, tmp_path / "b.npz")
        achar.save({"data": archive}, tmp_path / "b.npz", external={"data": archive})
