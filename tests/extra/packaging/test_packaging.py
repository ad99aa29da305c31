"""Each way to install the committed tree, into a clean environment that has no torch."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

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


def run(*command, cwd=ROOT, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "tools" / "build-wheels", folder, "{}.{}".format(*sys.version_info))
    return folder


def test_the_wheel_needs_only_an_old_glibc_and_searches_no_folder(dist, tmp_path):
    [wheel] = dist.glob("*-manylinux_2_28_*.whl")
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert int(re.search(r'following platform tag: "manylinux_2_(\d+)', report)[1]) <= 28
    shutil.unpack_archive(wheel, tmp_path, "zip")
    linking = run("readelf", "-d", *tmp_path.glob("**/*.so"), *tmp_path.glob("*/scripts/achar"))
    assert "libz.so.1" in linking and "PATH" not in linking


def test_the_sdist_holds_the_tracked_files(dist):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        names = {member.name.partition("/")[2] for member in sdist if not member.isdir()}
    tracked = run("git", "ls-tree", "-r", "--name-only", "HEAD").splitlines()
    assert names == {"PKG-INFO", *tracked}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_resumes_training(source, dist, tmp_path, run_script):
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    install = sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"
    without_compiler = {"PATH": str(home / "bin"), "CC": "false"}
    if source == "wheel":
        run(*install, *dist.glob("*.whl"), cwd=home, env=os.environ | without_compiler)
    else:
        run(*install, f"git+{ROOT.as_uri()}", "-Csetup-args=-Doptimization=0", cwd=home)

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

    trained = run_script(TRAIN, python=python, env=without_compiler)
    assert run_script(RESUME, python=python, env=without_compiler) == trained
    [checkpoint] = (tmp_path / "run").glob("*.npz")
    assert "weights" in run(home / "bin" / "achar", "ls", checkpoint)
