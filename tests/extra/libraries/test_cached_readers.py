"""Cached calls of libraries that read files and variables where Python does not see it."""

import os
from pathlib import Path

import deap.base
import deap.creator
import duckdb
import jax
import matplotlib.figure
import numba
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pyarrow.dataset
import pytest
import statsmodels.formula.api as formulas
import transformers

import achar

FOLDER = f"données {'x' * 200}/{'y' * 100}"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return achar.cache("results")


def write(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("a\n" + "1\n" * rows)


def count(source):
    return source.collect().height if isinstance(source, pl.LazyFrame) else source.count_rows()


@pytest.mark.parametrize(
    "scan",
    [
        lambda: pl.scan_csv(f"{FOLDER}/1.csv").filter(pl.col("a") > 0),
        lambda: pl.scan_csv(f"{FOLDER}/*.csv"),
        lambda: pl.concat([pl.scan_csv(["0.csv"] * 20).head(0), pl.scan_csv(f"{FOLDER}/1.csv")]),
        lambda: pyarrow.dataset.dataset(FOLDER, format="csv"),
    ],
)
def test_a_lazy_source_counts_by_its_files(cache, scan):
    cached = cache(count)
    write("0.csv", 1)
    for rows in 1, 2:
        write(f"{FOLDER}/1.csv", rows)
        assert cached(scan()) == rows
        assert cached.explain(scan()) == []


@pytest.mark.parametrize(
    "function",
    [
        lambda year: pl.read_csv(f"in-{year}/{year}.csv").height,
        lambda year: pyarrow.csv.read_csv(f"in-{year}/{year}.csv").num_rows,
        lambda year: pyarrow.dataset.dataset(f"in-{year}", format="csv").count_rows(),
        lambda year: pl.scan_csv(f"in-{year}/*").collect().height,
        lambda year: len(duckdb.sql("select * from 'in-7/*.csv'").fetchall()),
    ],
)
def test_a_native_reader_is_given_a_path(cache, function):
    cached = cache(function)
    for rows in 1, 2:
        write("in-7/7.csv", rows)
        assert cached(7) == rows
        assert cached.explain(7) == []


frame, power = pd.DataFrame({"x": [1.0, 2, 3, 4], "y": [1.0, 4, 9, 17]}), 1


@pytest.mark.parametrize(
    "function",
    [
        lambda: formulas.ols("y ~ I(x ** power)", frame).fit().rsquared,
        lambda column="y": duckdb.sql(f"select sum({column}) as total from frame").fetchall(),
    ],
)
def test_a_formula_or_a_query_names_a_global(cache, function, monkeypatch):
    cached = cache(function)
    first = cached()
    monkeypatch.setitem(globals(), "power", 2)
    monkeypatch.setitem(globals(), "frame", frame * 2 if isinstance(first, list) else frame)
    assert cached() == function() != first


def test_numba_takes_only_its_own_variables_from_the_environment(cache, monkeypatch):
    cached = cache(lambda: numba.njit(lambda x: x + 1)(1))
    assert cached() == 2
    monkeypatch.setenv("SLURM_JOB_ID", str(os.getpid()))
    assert cached.explain() == []
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    assert "NUMBA" in cached.explain()[0]


def test_a_class_that_a_library_makes_again_counts(cache):
    cached = cache(lambda: deap.creator.Weighed.weights)
    for weights in (1.0,), (-1.0,):
        vars(deap.creator).pop("Weighed", None)
        deap.creator.create("Weighed", deap.base.Fitness, weights=weights)
        assert cached() == weights


def test_the_folder_of_a_model_counts_where_it_is_asked_for(cache):
    cached = cache(lambda config: config.name_or_path)
    assert [cached(transformers.GPT2Config(name_or_path=name)) for name in "ab"] == ["a", "b"]


def test_a_path_or_a_table_is_put_into_a_query(cache, monkeypatch):
    by_year = cache(lambda year: len(duckdb.connect().sql(f"from 'in-{year}.csv'").fetchall()))
    by_name = cache(lambda name: len(duckdb.sql(f"select * from {name}").fetchall()))
    from_file = cache(lambda: len(duckdb.sql(Path("q.sql").read_text()).fetchall()))
    Path("q.sql").write_text("-- All rows.\nselect * from frame")
    for rows in 2, 1:
        write("in-7.csv", rows)
        monkeypatch.setitem(globals(), "frame", frame[:rows])
        assert (by_year(7), by_name("frame"), from_file()) == (rows,) * 3
        assert by_year.explain(7) == by_name.explain("frame") == from_file.explain() == []


def test_the_tables_of_the_default_connection_cannot_be_known(cache):
    cached = cache(lambda: duckdb.sql("from numbers").fetchall())
    for number in 1, 2:
        duckdb.sql(f"create or replace table numbers as select {number}")
        assert cached() == [(number,)]
    duckdb.sql("drop table numbers")


def test_generators_that_cannot_be_read(cache):
    draw = numba.njit(lambda: np.random.rand())
    for cached in cache(lambda: draw()), cache(lambda: pl.Series(range(999)).sample(9).to_list()):
        assert cached() != cached()
    seeded = cache(lambda: pl.Series(range(9)).sample(2, seed=0).to_list())
    assert (seeded(), seeded.explain()) == (seeded(), [])


def test_the_style_of_a_plot_counts(cache):
    cached = cache(lambda: matplotlib.figure.Figure().dpi)
    with matplotlib.rc_context({"figure.dpi": 50}):
        assert cached() == 50
    assert (cached(), cached.explain()) == (100, [])


def test_the_precision_of_jax_counts(cache):
    cached = cache(lambda: jax.numpy.ones(1).dtype.itemsize)
    with jax.enable_x64():
        assert cached() == 8
    assert cached() == 4
