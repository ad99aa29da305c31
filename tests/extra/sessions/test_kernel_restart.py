"""A notebook's variables survive the restart of a real kernel."""

import textwrap

import numpy as np
import pytest
from jupyter_client.manager import KernelManager


class Kernel:
    def __init__(self, manager, client):
        self.manager, self._client = manager, client

    def run(self, cell):
        reply = self._client.execute_interactive(
            textwrap.dedent(cell), timeout=300, output_hook=lambda message: None
        )["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])

    def restart(self):
        self.manager.restart_kernel(now=True)
        self._client.wait_for_ready(timeout=120)


@pytest.fixture
def kernel(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    sockets = tmp_path_factory.mktemp("k")  # A socket's path has to be short.
    manager = KernelManager(
        transport="ipc", ip=str(sockets / "ipc"), connection_file=str(sockets / "kernel.json")
    )
    manager.start_kernel(cwd=str(tmp_path))
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(timeout=120)
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_working_notebook(kernel, tmp_path):
    kernel.run("""
        import sqlite3
        import achar, comm, duckdb, numpy as np, pandas as pd, polars as pl, torch
        import matplotlib.pyplot as plt
        from sklearn.linear_model import LinearRegression
        from torch import nn
        from tqdm import tqdm

        frame = pd.DataFrame({"x": np.arange(4.0), "kind": list("abab")})
        groups, lazy = frame.groupby("kind"), pl.LazyFrame({"x": [1, 2]}).filter(pl.col("x") > 1)
        fitted = LinearRegression().fit(frame[["x"]], 2 * frame.x)
        figure, axes = plt.subplots()
        axes.plot([1, 2], [3, 4])
        handles = {"db": sqlite3.connect(":memory:"), "log": open("log", "w"), "rows": 4}
        relation, batches = duckdb.connect().sql("select 1"), (i for i in range(3))
        channel = comm.create_comm(target_name="a widget's")
    """)
    kernel.run("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(2, 1)
            def forward(self, x):
                return torch.tanh(self.layer(x)) * gain

        def step():
            optimizer.zero_grad()
            loss = net(torch.ones(2)).square().sum()
            loss.backward()
            optimizer.step()
            return loss

        gain, net = 2, Net()
        optimizer = torch.optim.Adam(net.parameters())
        for _ in (bar := tqdm(range(3))):
            loss = step()
        "only in the " + "history"
    """)
    kernel.run("""
        lost = achar.save_session("s.npz")
        variables = {path.partition(".")[0] for path in lost}
        assert variables == {"handles['db']", "handles['log']", "relation", "batches", "channel"}
        np.save("next.npy", [step().item(), step().item()])
    """)
    stored = (tmp_path / "s.npz").read_bytes()
    assert b"only in the" not in stored and kernel.manager.session.key not in stored
    with np.load(tmp_path / "s.npz") as arrays:
        assert arrays["frame.x"].tolist() == [0, 1, 2, 3]
        assert arrays["net.layer.weight"].shape == (1, 2)

    kernel.restart()
    kernel.run("""
        assert "net" not in globals()
        import achar
        achar.load_session("s.npz", trust=True)
        assert isinstance(net, Net) and net.layer.weight.grad is not None
        assert [step().item(), step().item()] == np.load("next.npy").tolist()
        assert groups.x.sum().tolist() == [2, 4] and lazy.collect()["x"].to_list() == [2]
        assert np.allclose(fitted.predict(frame[["x"]]), 2 * frame.x) and bar.n == 3
        assert axes.figure is figure and list(axes.lines[0].get_ydata()) == [3, 4]
        assert "image/png" in get_ipython().display_formatter.format(figure)[0]
        figure.savefig("figure.png")
        assert handles["rows"] == 4 and isinstance(handles["db"], achar.Placeholder)
        gain = 0
        assert net(torch.ones(2)).item() == 0 and len(In) == 2
    """)

    kernel.restart()
    kernel.run("""
        import achar
        assert achar.load_session("s.npz", names=["step"], trust=True) == ["step"]
        assert step().item() == float(__import__("numpy").load("next.npy")[0])
        assert not {"frame", "pd", "figure"} & set(globals())
    """)
