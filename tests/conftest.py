"""Fixtures that run code in real, separate processes."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["round_trips"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A correct program gets no warning. A test whose script expects one passes another value.
os.environ["PYTHONWARNINGS"] = "error:achar"

# A signal that is ignored or blocked stays so in child processes: a shell's background job ignores
# SIGINT, for example. The tests and their children need the defaults.
SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGCHLD
signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
for number in SIGNALS:
    signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


@pytest.fixture
def run_script(tmp_path):
    """Runs source as `__main__` in `tmp_path`, deletes the script, and returns what it printed."""

    def run(source, *arguments, name="script.py", env=None, python=sys.executable):
        script = tmp_path / name
        script.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [python, name, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **(env or {})},
            capture_output=True,
            text=True,
            timeout=300,
        )
        script.unlink()
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def write_module(tmp_path):
    """Writes a module that the scripts of `run_script` can import."""

    def write(name, source):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))

    return write


WAYS = {
    "archive": (
        "__import__('achar').save(obj, 'saved.bin')",
        "obj = __import__('achar').load('saved.bin', trust=True)",
    ),
    "pickle": (
        "__import__('pathlib').Path('saved.bin').write_bytes(__import__('achar').pickle.dumps(obj))",
        "obj = __import__('pickle').loads(__import__('pathlib').Path('saved.bin').read_bytes())",
    ),
}


@pytest.fixture(params=WAYS)
def travel(request, run_script):
    """Saves the `obj` that one script binds, and runs `check` on it in another; both ways."""
    save, load = WAYS[request.param]

    def go(source, check, before=""):
        run_script(f"{textwrap.dedent(source)}\n{save}\n", name="saver.py")
        loader = f"{textwrap.dedent(before)}\n{load}\n{textwrap.dedent(check)}"
        return run_script(loader, name="loader.py")

    return go


@pytest.fixture
def command(tmp_path):
    """Runs the installed `achar` command in `tmp_path` and returns the finished process."""

    def run(*arguments):
        program = Path(sys.executable).with_name("achar")
        return subprocess.run(
            [program, *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True
        )

    return run


@pytest.fixture
def resume_golden(tmp_path):
    """Runs a golden script in a copy of its stored folder, and in an empty one."""

    def resume(name):
        golden = Path(__file__).with_name("golden")
        folders = shutil.copytree(golden / "1" / name, tmp_path / "resumed"), tmp_path
        command = [sys.executable, golden / f"{name}.py"]
        options = {"capture_output": True, "text": True, "check": True}
        options["env"] = {**os.environ, "PYTHONWARNINGS": "default:achar"}  # The CPU may differ.
        return [subprocess.run(command, cwd=folder, **options) for folder in folders]

    return resume
