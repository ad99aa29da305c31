"""Archives as Info-ZIP's `unzip` sees them, also past the limits of a plain ZIP."""

import subprocess
import zipfile

import numpy as np
import pytest
from archive_checks import WRITERS, dtype_samples, layout_samples

import achar


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "saved.npz"
    (tmp_path / "saved.npz").unlink(missing_ok=True)


def assert_unzip_accepts(path):
    done = subprocess.run(["unzip", "-tq", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.startswith("No errors detected")


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("write", WRITERS)
def test_unzip_accepts_every_kind(path, write, compress):
    names = {name: np.ones(1) for name in ("é", "../a", "\0", "x" * 2000)}
    for obj in (None, dtype_samples() | layout_samples() | names):
        write(obj, path, compress=compress)
        assert_unzip_accepts(path)


@pytest.mark.parametrize("write", WRITERS[::3])
def test_over_65535_tensors(path, write):
    write(list(np.arange(66_000).reshape(-1, 1)), path)
    assert_unzip_accepts(path)
    assert zipfile.ZipFile(path).testzip() is None


def test_over_4_gib_in_one_tensor(path):
    huge = np.zeros((1 << 32) + 1000, "u1")  # pages that are never written take no memory
    marks = [0, 1 << 31, 1 << 32, len(huge) - 1]
    huge[marks] = 1, 2, 3, 4
    achar.save({"huge": huge, "after": np.arange(3)}, path, durable=False)

    with achar.open(path) as archive:
        assert archive.slice("huge")[marks].tolist() == [1, 2, 3, 4]
    with np.load(path) as plain:
        assert plain["after"].tolist() == [0, 1, 2]
        assert plain["huge"][marks].tolist() == [1, 2, 3, 4]
    loaded = achar.load(path, mmap=True)
    assert loaded["huge"][marks].tolist() == [1, 2, 3, 4] and loaded["after"].tolist() == [0, 1, 2]
    assert_unzip_accepts(path)
