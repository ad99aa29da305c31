"""The bundle of compiled code, judged by what a new process asks of the real C++ compiler."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import zipfile

import pytest

STEP = """
import warnings, torch, achar

def step(model, x):
    loss = model(x).square().mean()
    return [loss.item(), *(g.tolist() for g in torch.autograd.grad(loss, model.parameters()))]
"""


class Machine:
    """Runs processes that have empty caches, and whose compiler keeps a log."""

    def __init__(self, folder):
        self.folder, self.runs = folder, 0
        self.compiler = folder / "bin" / "g++"
        self.compiler.parent.mkdir()
        self.compiler.write_text(f'#!/bin/sh\necho "$@" >> "$LOG"\nexec {shutil.which("g++")} "$@"')
        self.compiler.chmod(0o755)

    def run(self, source, **variables):
        """Returns the compiler's commands that read a source file."""
        self.runs += 1
        scratch = self.folder / f"scratch{self.runs}"
        scratch.mkdir()
        self.cache, log = scratch / "inductor", scratch / "log"
        log.touch()
        own = {"TMPDIR": scratch, "TORCHINDUCTOR_CACHE_DIR": self.cache, "LOG": log}
        done = subprocess.run(
            [sys.executable, "-c", STEP + textwrap.dedent(source)],
            cwd=self.folder,
            env={**os.environ, **own, "CXX": self.compiler, **variables},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return [line for line in log.read_text().splitlines() if " -o " in line]

    def libraries(self):
        return list(self.cache.rglob("*.so"))


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("machine"))
    commands = machine.run("""
        model = torch.compile(torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU()))
        x = torch.randn(4, 8)
        achar.save((model, x, step(model, x)), "run.npz", compile_cache=True)
        achar.save(model.state_dict(), "weights.npz", compile_cache=True)
        try:
            achar.save(x, "code.npz", compile_cache=True, by_value=False)
        except achar.SaveError as error:
            assert "machine code" in str(error)
        else:
            raise AssertionError("by_value=False stored code")
    """)
    assert any(".main.cpp" in command for command in commands)
    assert any("c++-header" in command for command in commands)
    return machine


def test_nothing_is_compiled_even_after_another_save(machine):
    again = 'achar.save(achar.load("run.npz", trust=True), "again.npz", compile_cache=True)'
    assert machine.run(again) == []
    commands = machine.run("""
        warnings.filterwarnings("error", ".*compiled")
        model, x, expected = achar.load("again.npz", trust=True)
        assert step(model, x) == expected
        counters = torch._dynamo.utils.counters
        assert counters["aot_autograd"]["autograd_cache_hit"] == 1
        assert counters["inductor"]["fxgraph_cache_miss"] == 0
    """)
    assert commands == []


def test_kernels_that_use_one_thread_serve_under_another_thread_count(machine):
    commands = machine.run("""
        torch.set_num_threads(torch.get_num_threads() + 1)
        model, x, expected = achar.load("run.npz", trust=True)
        assert step(model, x) == expected
    """)
    assert commands == []


def test_it_needs_full_trust(machine):
    machine.run("""
        import pytest
        for trust in (False, ["torch.nn.Linear"]):
            with pytest.raises(achar.UntrustedError, match="trust=True"):
                achar.load("weights.npz", trust=trust)
        achar.load_into(torch.nn.Sequential(torch.nn.Linear(8, 16)), "run.npz")
    """)
    assert machine.libraries() == []


def test_elsewhere_it_is_left_unused_with_one_warning(machine):
    source = """
        {}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model, x, expected = achar.load("run.npz", trust=True)
        (warning,) = [w for w in caught if w.category is UserWarning]
        assert "left unused: its {} is" in str(warning.message), warning.message
        assert warning.filename == "<string>", warning.filename
    """
    changes = [
        ("torch", "torch.__version__ = type(torch.__version__)('2.99.0')", {}),
        ("CPU", "", {"ATEN_CPU_CAPABILITY": "default"}),
        ("compiler", "", {"CXX": "g++"}),
        ("compiler", "", {"CXX": "absent-compiler"}),
    ]
    for what, change, variables in changes:
        machine.run(source.format(change, what), **variables)
        assert machine.libraries() == []


@pytest.mark.parametrize("key", ["../../escaped", "/tmp/escaped", "c" + "a" * 51 + "\n", 7])
def test_a_key_cannot_lead_out_of_the_cache(machine, monkeypatch, key):
    from achar import CorruptError, load, save

    with zipfile.ZipFile(machine.folder / "weights.npz") as archive:
        text = archive.read("__achar__/manifest.npy")
    contents = json.loads(text[text.index(b"\n") + 1 :])["compile_cache"] | {"probes": [key]}
    monkeypatch.setattr(
        "achar._libraries.torch.compile_cache.bundle",
        lambda s: s.manifest.update(compile_cache=contents),
    )
    save(0, machine.folder / "bad.npz", compile_cache=True)
    with pytest.raises(CorruptError, match="malformed"):
        load(machine.folder / "bad.npz", trust=True)
