"""An incremental folder that an earlier release wrote keeps loading, and its packs are reused."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import achar

GOLDEN = Path(__file__).parents[2] / "golden"
state = runpy.run_path(str(GOLDEN / "incremental.py"))["state"]


@pytest.mark.filterwarnings("ignore:achar. results may round")
def test_it_resumes_and_shares_its_packs_with_the_next_step(tmp_path):
    folder = shutil.copytree(GOLDEN / "1" / "incremental", tmp_path / "run")
    store = achar.Checkpoints(folder, incremental=True)
    for step in 1, 2:
        found = store.resume(step)[0]
        assert repr(found) == repr(state(step)) and not np.shares_memory(
            found["zeros"], found["more zeros"]
        )
        assert np.shares_memory(found["left"], found["right"])
    before = set(folder.glob("shared-data/*"))
    store.save(state(2), 3)
    # The span of "left" and "right" was stored as bytes, and is now hashed with its own type.
    (added,) = set(folder.glob("shared-data/*")) ^ before
    assert [each.tolist() for each in achar.load(added).values()] == [list(range(9))]
