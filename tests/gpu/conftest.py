"""These tests run on the last GPU, or with `TEST_DEVICE=standin` on the device of `stand_in.py`."""

import os
from pathlib import Path

import pytest
import torch

if os.environ.get("TEST_DEVICE") == "standin":
    from stand_in import DEVICE
else:
    assert torch.cuda.is_available(), "these tests need a GPU, or TEST_DEVICE=standin"
    DEVICE = torch.device("cuda", torch.cuda.device_count() - 1)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpus(count): needs this many real GPUs")
    config.addinivalue_line("markers", "slow: left out of `make test`")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("gpus"):
        if DEVICE.type != "cuda" or torch.cuda.device_count() < marker.args[0]:
            pytest.skip(f"needs {marker.args[0]} GPU(s)")


@pytest.fixture
def device():
    return DEVICE


@pytest.fixture
def prelude():
    """The first lines of a script, which bind `device`."""
    support = str(Path(__file__).parents[1] / "support")
    first = (
        "" if DEVICE.type == "cuda" else f"import sys; sys.path += [{support!r}]; import stand_in"
    )
    return f"{first}\nimport achar, torch\ndevice = torch.device({str(DEVICE)!r})\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"
