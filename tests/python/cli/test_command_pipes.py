"""Every command reads a pipe as it reads a file."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import achar


@pytest.fixture
def shell(tmp_path):
    achar.save({"w": np.arange(40_000.0), "step": 3}, tmp_path / "a.npz", durable=False)
    (tmp_path / "spool").mkdir()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "TMPDIR": "spool"}
    yield lambda line: subprocess.run(
        ["bash", "-c", line], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert not os.listdir(tmp_path / "spool")


@pytest.mark.parametrize(
    "line",
    [
        "cat a.npz | achar ls -",
        "cat a.npz | achar ls /dev/stdin",
        "achar ls - < a.npz",
        "achar ls <(cat a.npz)",
        "mkfifo fifo; cat a.npz > fifo & achar ls fifo",
    ],
)
def test_each_kind_of_pipe(shell, line):
    done = shell(line)
    assert done.returncode == 0 and done.stdout == shell("achar ls a.npz").stdout


@pytest.mark.parametrize("line", ["info -", "show - w", "verify -", "diff - <(cat a.npz)"])
def test_each_command_that_reads(shell, line):
    done = shell(f"cat a.npz | achar {line}")
    assert done.returncode == 0 and not done.stderr


@pytest.mark.parametrize("verb", ["convert", "repair"])
def test_each_command_that_writes(shell, tmp_path, verb):
    assert shell(f"umask 022; cat a.npz | achar {verb} - b.npz").returncode == 0
    assert achar.load(tmp_path / "b.npz")["step"] == 3
    assert (tmp_path / "b.npz").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("head -c 9000 a.npz | achar verify -", 1, "cut short"),
        ("true | achar ls -", 2, "empty"),
        ("cat a.npz | TMPDIR=nowhere achar ls -", 2, "'nowhere' (TMPDIR"),
        ("achar repair spool b.npz", 2, "is a folder, and repair takes one file"),
    ],
)
def test_failures(shell, line, status, message):
    done = shell(line)
    assert done.returncode == status and message in done.stdout + done.stderr
