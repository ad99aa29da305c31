"""Training scripts that are killed and started again, as real processes."""

import json
import os
import random
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

# A script calls `tick()` once a step. Saves are given time to land unless HASTY is set.
_PROBE = """
import os, signal, sys
ticks = 0
def tick():
    global ticks
    ticks += 1
    with open("ticks", "a") as file:
        file.write(".")
    if "achar._save.pending" in sys.modules and not os.environ.get("HASTY"):
        sys.modules["achar._save.pending"].wait()
    if ticks == int(os.environ["KILL_AT"]):
        os.killpg(0, int(os.environ["SIGNAL"]))
"""
_NO_ACHAR = """
class Run:
    def __init__(self, *args, **options): pass
    def loop(self, iterable): return iterable
    def stream(self, iterable): return iter(iterable)
    def report(self, metric): pass
"""
# Importing torch takes longer than any script here, so one process does it and forks for each.
_FORKER = """
__name__ = "site"
import json, os, random, runpy, sys, threading, traceback
import numpy, torch, torch._dynamo
exec(sys.argv[1])
for line in sys.stdin:
    folder, arguments, env = json.loads(line)
    if not os.fork():
        os.setsid(), os.chdir(folder), os.environ.update(env)
        for number, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
        random.seed(), numpy.random.seed(), torch.seed()
        sys.path[0], sys.argv = folder, arguments
        runpy.run_path(arguments[0], run_name="__main__")
        break
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
_QUIET = {"PYTHONDONTWRITEBYTECODE": "1", "OMP_NUM_THREADS": "1"}


def start(folder, arguments, env):
    with open(folder / "stdout", "w") as out, open(folder / "stderr", "w") as err:
        options = {"stdout": out, "stderr": err, "start_new_session": True, "timeout": 300}
        env = {**os.environ, **_QUIET, **env}
        return subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=env, **options
        ).returncode


def torch_starter(imports=""):
    """For a fixture: yields a `start` whose processes have torch and these imports already."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = {**os.environ, **_QUIET}
    with subprocess.Popen([sys.executable, "-c", _FORKER, imports], env=env, **pipes) as forker:

        def start(folder, arguments, env):
            print(json.dumps([str(folder), arguments, env]), file=forker.stdin, flush=True)
            return int(forker.stdout.readline())

        yield start


class Script:
    def __init__(self, folder, source, start=start, modules=None):
        self.folder, self._start, self._modules = Path(folder), start, modules or {}
        self.source = "import achar\nfrom probe import tick\n" + textwrap.dedent(source)

    def edit(self, old, new):
        assert old in self.source
        self.source = self.source.replace(old, new)

    def may_warn(self):
        """Lets achar's warnings be printed, where they would be errors."""
        self.edit(
            "import achar\n",
            "import achar, warnings; warnings.simplefilter('default', UserWarning)\n",
        )
        return self

    def launch(self, *arguments, kill_at=0, by=signal.SIGKILL, env=None, folder=None):
        """Returns the exit status, and sets `stdout`, `stderr` and `ticks`."""
        folder = folder or self.folder
        files = {"train.py": self.source, "probe.py": _PROBE, "ticks": "", **self._modules}
        for name, text in files.items():
            (folder / name).write_text(textwrap.dedent(text))
        env = {"KILL_AT": str(kill_at), "SIGNAL": str(int(by)), **(env or {})}
        status = self._start(folder, ["train.py", *arguments], env)
        self.stdout, self.stderr = (folder / "stdout").read_text(), (folder / "stderr").read_text()
        self.ticks = len((folder / "ticks").read_text())
        return status

    def kill(self, at, *arguments, **options):
        assert self.launch(*arguments, kill_at=at, **options) == -signal.SIGKILL, self.stderr

    def finish(self, *arguments, **options):
        assert self.launch(*arguments, **options) == 0, self.stderr
        return self.stdout

    def fail(self, *arguments):
        """Returns the error, without its traceback."""
        assert self.launch(*arguments) == 1, self.stdout + self.stderr
        lines = self.stderr.rpartition("Traceback (most recent call last):\n")[2].splitlines()
        return "\n".join(lines[next(at for at, line in enumerate(lines) if line[0] != " ") :])

    def without_achar(self, *arguments):
        folder = self.folder / f"plain-{len(list(self.folder.glob('plain-*')))}"
        folder.mkdir()
        (folder / "achar.py").write_text(_NO_ACHAR)
        return self.finish(*arguments, folder=folder)

    def check(self, kills=3):
        """Kills it at seeded moments, then finishes it twice. Both end as it does without achar."""
        expected, total = self.without_achar(), self.ticks
        chance = random.Random(self.source)
        for _ in range(kills):
            self.kill(chance.randint(total // 5, total // 3 - 1))
        assert self.finish() == expected
        assert self.ticks < total
        assert self.stderr.startswith("achar: resumed") and self.stderr.count("\n") == 1
        assert self.finish() == expected
        return self
