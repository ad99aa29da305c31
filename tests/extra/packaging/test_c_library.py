"""The C library as `meson install` leaves it. Needs pkg-config and nm."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import achar

ROOT = Path(__file__).parents[3]


def run(*command, **env):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path} | {name: str(value) for name, value in env.items()}
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    build, prefix = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("prefix")
    run("meson", "setup", build, ROOT, f"--prefix={prefix}", "--libdir=lib", "-Doptimization=0")
    run("meson", "install", "-C", build)
    assert not re.search(r"include/python3", (build / "compile_commands.json").read_text())
    return prefix


def test_the_shared_library_exports_the_header_and_nothing_else(prefix):
    header = (prefix / "include/achar.h").read_text()
    declared = re.findall(r"^ACHAR_API [^(]*?(\w+)\(", header, re.MULTILINE)
    symbols = run("nm", "--dynamic", "--defined-only", prefix / "lib/libachar.so")
    assert sorted(re.findall(r"\b[a-z]\w+$", symbols, re.MULTILINE)) == sorted(declared)


@pytest.mark.parametrize("static", [False, True])
def test_the_example_reads_a_checkpoint_saved_from_python(static, prefix, tmp_path):
    query = ["pkg-config", "--cflags", "--libs", "achar", *["--static"] * static]
    flags = run(*query, PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()
    if static:
        flags[flags.index("-lachar")] = prefix / "lib/libachar.a"
    program, source = tmp_path / "summarize", ROOT / "examples/c/summarize.c"
    run("cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", source, *flags, "-o", program)

    weight = np.arange(600_000, dtype="f4").reshape(1000, 600).T
    achar.save({"model": {"weight": weight}, "steps": np.arange(3)}, tmp_path / "run.npz")
    printed = run(program, tmp_path / "run.npz", LD_LIBRARY_PATH="" if static else prefix / "lib")
    assert printed == "model.weight float32 [600, 1000] mean 300000\nsteps int64 [3]\n"
