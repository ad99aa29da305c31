"""Sessions that take long to walk, hold compiled objects, or outlive their libraries."""

from pathlib import Path

import duckdb
import pytest
from scipy import stats

import achar


def test_a_long_walk_goes_on_after_a_placeholder(run_script):
    run_script("""
        import achar, time
        class Slow:
            def __reduce__(self):
                time.sleep(6.1)  # A save that has failed gives up before this is over.
                return list, ([1],)
        first, slow, last = (i for i in "a"), Slow(), [2]
        assert list(achar.save_session("s.npz")) == ["first"]
        achar.load_session("s.npz", trust=True)
        assert slow + last == [1, 2]
    """)


def test_the_rest_loads_without_torch_and_pandas(run_script):
    run_script("""
        import achar, numpy as np, pandas as pd, torch
        weights, net, frame = torch.ones(2), torch.nn.Linear(1, 1), pd.DataFrame({"x": [1]})
        mixed = {"array": np.arange(2), "tensor": torch.ones(1)}
        achar.save_session("s.npz")
    """)
    run_script("""
        import achar, pytest, sys
        sys.modules["torch"] = sys.modules["pandas"] = None
        with pytest.warns(UserWarning, match="(?s)pd: .*weights: .*net: .*frame: .*mixed.'tensor"):
            assert achar.load_session("s.npz", trust=True) == ["achar", "np", "mixed"]
        assert mixed["array"].tolist() == [0, 1]
    """)


def test_no_blank_instance_of_a_compiled_class_is_probed(tmp_path):
    with pytest.raises(achar.SaveError, match="DuckDBPyConnection"):
        achar.save(duckdb.connect().sql("select 1"), tmp_path / "relation.npz")


def test_large_frames_are_not_copied_and_stay_independent(run_script):
    run_script("""
        import achar, numpy as np, pandas as pd
        def table(): return pd.DataFrame({"a": np.zeros(200_000), "b": 0.0, "s": "text"})
        alone, parent, series = table(), table(), table().a.copy()
        child, column, values = parent[["a"]], parent.a, parent.a.to_numpy()
        wide = pd.DataFrame(np.zeros((500, 300)))
        array = np.zeros(200_000)
        over = pd.DataFrame({"a": array, "b": array}, copy=False)
        achar.save_session("s.npz")
    """)
    run_script("""
        import achar, numpy as np, pandas as pd, tracemalloc
        tracemalloc.start()
        achar.load_session("s.npz", names=["alone", "series"], trust=True)
        traces = tracemalloc.take_snapshot().traces
        arrays = [t for t in traces if t.domain == np.lib.tracemalloc_domain and t.size > 100_000]
        assert ["/achar/" in t.traceback[0].filename for t in arrays] == [True] * 3
        tracemalloc.stop()
        for mmap in (False, True):
            achar.load_session("s.npz", trust=True, mmap=mmap)
            assert alone.equals(table())
            for frame in (alone, parent, wide, over):
                frame.iloc[0, 0] = 1
                assert frame.iloc[0, :2].tolist() == [1, 0]
            series[0] = parent.loc[1, "b"] = 2
            assert (series[0], child.a[0], column[0], values[0]) == (2, 0, 0, 0)
    """)


def test_the_results_of_scipys_tests(tmp_path):
    groups = [1.0, 2, 3, 7], [2.0, 3, 5, 6]
    results = [test(*groups) for test in (stats.ttest_ind, stats.pearsonr, stats.linregress)]
    achar.save(results, tmp_path / "results.npz")
    loaded = achar.load(tmp_path / "results.npz", trust=True)
    assert loaded == results and loaded[2].intercept_stderr == results[2].intercept_stderr
    for saved, back in zip(results[:2], loaded, strict=False):
        assert back.confidence_interval() == saved.confidence_interval()


def test_backward_through_a_graph_that_was_left_out_raises(run_script):
    run_script("""
        import achar, torch
        weight = torch.ones(2, requires_grad=True)
        hidden = weight * 2
        hidden.retain_grad()
        row, loss, sparse = hidden[1:], hidden.sum(), hidden.to_sparse()
        nested = torch.nested.as_nested_tensor([hidden, row])
        loss.backward(retain_graph=True)
        assert achar.save_session("s.npz") == {}
    """)
    for _ in range(2):
        run_script("""
            import achar, pytest, torch
            with torch.no_grad():
                achar.load_session("s.npz")
            achar.save_session("s.npz", exclude=["pytest"])
            assert weight.is_leaf and weight.grad.tolist() == sparse.to_dense().tolist() == [2, 2]
            with pytest.raises(RuntimeError, match="Compute it again"):
                loss.backward()
            assert nested[1].tolist() == [2]
            loss += 1
            row += 1
            assert loss.item() == 5 and hidden.tolist() == [2, 3] and hidden.grad.tolist() == [1, 1]
            with achar.open("s.npz") as archive:
                assert archive.value("loss") == 4
        """)


def test_credentials_stay_out_of_the_functions_that_polars_pickles(run_script, tmp_path):
    key = "made-up-0123456789"
    source = """
        import achar, os, polars as pl
        key, text = os.environ["MY_API_KEY"], pl.col("text")
        call, clean = (text.map_elements(f, pl.String) for f in (lambda t: t + key, lambda t: t))
        lazy = pl.LazyFrame({"text": ["a"]}).select(call)
        assert list(achar.save_session("s.npz")) == ["call", "lazy"]
    """
    run_script(source, env={"MY_API_KEY": key})
    assert key.encode() not in (tmp_path / "s.npz").read_bytes()


def test_a_golden_session_with_a_module_and_a_computed_tensor(run_script):
    source = """
        import achar, sys
        sys.path.append(sys.argv[1])
        achar.load_session(f"{sys.argv[1]}/1/session-with-module.npz", trust=True)
        assert sys.modules["notebook_settings"].CONFIG is CONFIG and CONFIG == {"rate": 2}
        assert loss.item() == 3 and not loss.is_leaf
    """
    run_script(source, Path(__file__).parents[2] / "golden")


def test_the_gate_refuses_a_chain_of_computed_gradients(run_script):
    run_script("""
        import achar, pytest, torch
        first, second, third = (torch.ones(1, requires_grad=True) * 2 for _ in range(3))
        first.retain_grad(), second.retain_grad()
        first.grad, second.grad = second, third
        achar.save_session("s.npz", exclude=["pytest"])
        with pytest.raises(achar.UntrustedError, match="a gradient that has a gradient"):
            achar.load_session("s.npz")
    """)
