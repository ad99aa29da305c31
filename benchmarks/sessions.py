"""Saving and loading a notebook's variables, beside dill."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

import dill
import raw
from harness import OURS, Row, race_on_warm_memory

import achar

# 0.5 GB of arrays, 0.5 GB of frames, and a little code.
CELLS = """
import numpy as np, pandas as pd

rng = np.random.default_rng(0)
images = rng.integers(0, 256, (2000, 3, 224, 224), dtype=np.uint8)
folds = [rng.random((10_000, 512), dtype=np.float32) for _ in range(10)]
features = pd.DataFrame(rng.random((1_000_000, 40))).add_prefix("x")
events = pd.DataFrame({
    "time": pd.date_range("2020-01-01", periods=6_000_000, freq="s"),
    "user": rng.integers(0, 10**6, 6_000_000),
    "kind": pd.Categorical.from_codes(rng.integers(0, 3, 6_000_000), ["view", "click", "buy"]),
    "price": rng.random(6_000_000),
})
labels = pd.DataFrame({"name": [f"image-{i}" for i in range(200_000)], "score": 0.5})

class Scaler:
    def __init__(self, frame): self.mean = frame.mean()
    def __call__(self, frame): return np.asarray(frame - self.mean)

scaler = Scaler(features)
"""


def sessions(folder: Path) -> Iterator[Row]:
    script, notebook = sys.modules["__main__"], ModuleType("__main__")
    sys.modules["__main__"] = notebook  # As IPython does.
    try:
        exec(CELLS, vars(notebook))
        yield from _rows(notebook, folder / "session.npz", folder / "session.pkl")
    finally:
        sys.modules["__main__"] = script


def _rows(notebook: ModuleType, ours: Path, theirs: Path) -> Iterator[Row]:
    dump = partial(dill.dump_module, theirs, notebook)

    def remove_files() -> None:
        ours.unlink(missing_ok=True)
        theirs.unlink(missing_ok=True)
        os.sync()

    def dump_and_sync() -> None:
        dump()
        raw.sync(theirs)

    def clear_variables() -> None:
        for name in [name for name in vars(notebook) if not name.startswith("__")]:
            delattr(notebook, name)

    # By default achar waits for the disk, and dill never does.
    durable, hasty = (partial(achar.save_session, ours, durable=flag) for flag in (True, False))
    for work, save, peer in [
        ("neither waits for the disk", hasty, dump),
        ("both wait for the disk", durable, dump_and_sync),
        ("by default: only achar waits", durable, dump),
    ]:
        seconds = race_on_warm_memory({OURS: save, "dill": peer}, remove_files)
        yield Row(f"save a session of 1 GB, {work}", 1, seconds)

    durable()
    dump_and_sync()
    assert min(ours.stat().st_size, theirs.stat().st_size) > 950e6
    raw.cache(ours)
    raw.cache(theirs)
    loaders = {
        OURS: partial(achar.load_session, ours, trust=True),
        "dill": partial(dill.load_module, theirs, notebook),
    }
    yield Row(
        "load that session from the page cache", 1, race_on_warm_memory(loaders, clear_variables)
    )
