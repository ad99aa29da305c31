"""Each way to install the committed tree, into a clean environment that has no torch."""

import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
# The wheel is built as it is released. The other two only have to build.
QUICKLY = "-Csetup-args=-Doptimization=0"

TRAIN = """
import numpy as np
import achar

class Trainer:
    def __init__(self):
        self.weights, self.rate = np.zeros(3), lambda step: 0.5**step

    def step(self, step):
        self.weights += self.rate(step) * np.random.random(3)

np.random.seed(0)
store, trainer = achar.Checkpoints("run"), Trainer()
trainer.step(0)
store.save(trainer, 1)
trainer.step(1)
print(trainer.weights.tolist())
"""

RESUME = """
import importlib.util
import achar

trainer, step = achar.Checkpoints("run").resume(trust=True)
trainer.step(step)
print(trainer.weights.tolist())

assert importlib.util.find_spec("torch") is None
assert achar.fingerprint(trainer) != achar.fingerprint(type(trainer)())
for extra, use in {
    "dask": lambda: achar.integrations.dask.enable(),
    "datasets": lambda: achar.integrations.datasets.enable(),
    "dcp": lambda: achar.integrations.dcp.Writer("folder"),
    "joblib": lambda: achar.integrations.joblib.enable(),
    "lightning": lambda: achar.integrations.lightning.CheckpointIO(),
    "ray": lambda: achar.integrations.ray.enable(),
}.items():
    try:
        use()
    except ImportError as error:
        assert f"achar[{extra}]" in str(error), error
    else:
        raise AssertionError(extra)
"""


def run(*command, cwd=ROOT):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder)
    return folder


def test_the_sdist_holds_the_tracked_files(dist):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        names = {member.name.partition("/")[2] for member in sdist if not member.isdir()}
    tracked = run("git", "ls-tree", "-r", "--name-only", "HEAD").splitlines()
    assert names == {"PKG-INFO", *tracked}


@pytest.fixture(params=["wheel", "sdist", "git"])
def source(request):
    """What to tell `pip install`."""
    if request.param == "git":
        return f"git+{ROOT.as_uri()}", QUICKLY
    dist = request.getfixturevalue("dist")
    return [*dist.glob("*.whl")] if request.param == "wheel" else [*dist.glob("*.tar.gz"), QUICKLY]


def test_it_installs_and_resumes_training(source, tmp_path, run_script):
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        *source,
        cwd=home,
    )

    record = next(home.glob("lib/*/site-packages/achar-*.dist-info/RECORD"))
    installed = {line.partition(",")[0] for line in record.read_text().splitlines()}
    tracked = run(
        "git", "ls-tree", "-r", "--name-only", "HEAD", "achar", cwd=ROOT / "python"
    ).split()
    assert {"achar/py.typed", "achar/_native/archive.pyi", *tracked} <= installed
    built = {name for name in installed.difference(tracked) if ".dist-info/" not in name}
    stubs = {name.removesuffix(".pyi") for name in tracked if name.endswith(".pyi")}
    beside = "bin/achar", "share/man/man1/achar.1", "share/zsh/site-functions/_achar"
    beside = {f"../../../{name}" for name in (*beside, "share/bash-completion/completions/achar")}
    assert {name.partition(".cpython")[0] for name in built} == beside | stubs

    assert run_script(TRAIN, python=python) == run_script(RESUME, python=python)
    [checkpoint] = (tmp_path / "run").glob("*.npz")
    assert "weights" in run(home / "bin" / "achar", "ls", checkpoint)
