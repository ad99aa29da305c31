"""Implements `python -m achar check`, which compares an unbroken run with a resumed one."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from achar._errors import Error, listing
from achar._run.originals import Originals
from achar._run.trial import GENERATORS, VARIABLE, Trial

_DIFFERS, _FAILED = 1, 2
_LAUNCHER = "import sys; from achar._run.trial import run_script; run_script(sys.argv[1:])"

Notes = dict[tuple[int, str], dict[str, str]]
"""Maps each step and loop position to the digests of the variables that have changed."""


def add_to(commands: Any) -> None:
    parser = commands.add_parser("check", help="show that a script with a Run resumes exactly")
    parser.add_argument("--at", type=int, default=3, help="the step to resume from (default: 3)")
    parser.add_argument("--steps", type=int, default=5, help="how many to compare (default: 5)")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS")
    parser.set_defaults(main=main)


def main(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="achar-check-") as scratch:
        originals = Originals(Path(scratch).resolve())
        try:
            is_exact, verdict = _Check(arguments, Path(scratch).resolve()).verdict()
        except Error as error:
            print(f"achar: {error}", file=sys.stderr)
            return _FAILED
        finally:
            originals.put_back()
    print(verdict)
    return 0 if is_exact else _DIFFERS


class _Check:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        if min(arguments.at, arguments.steps) < 1:
            raise Error("--at and --steps must be at least 1")
        if not os.path.isfile(arguments.script):
            raise Error(f"{arguments.script} is not a file")
        self._command = [arguments.script, *arguments.arguments]
        self._trial = Trial(str(scratch), "", arguments.at, arguments.at + arguments.steps)
        self._runs, self._arrays = scratch / "runs", set[str]()

    def verdict(self) -> tuple[bool, str]:
        script, at = self._command[0], self._trial.saved_step
        if not (unbroken := self._start("unbroken")):
            if not self._runs.exists():
                raise Error(f"{script} ended without entering a run.loop")
            raise Error(f"{script} took no step after step {at}; pass a lower --at")
        resumed = self._start("resumed")
        differing = _first_differences(unbroken, resumed)
        # A second resume reveals the values that differ in every run, such as timestamps.
        volatile = _first_differences(resumed, self._start("resumed again")) if differing else {}
        if not self._arrays or self._arrays & differing.keys() or GENERATORS in differing:
            ignored = []
        else:
            ignored = [name for name in differing if name in volatile]
        wrong = [name for name in differing if name not in ignored]
        if not wrong:
            steps = f"steps {at + 1} to {max(unbroken)[0]}"
            aside = f" These differ in every start, as a clock does: {listing(ignored)}."
            text = f"{script} resumes exactly: from step {at}, {steps} were as in an unbroken run."
            return True, text + (aside if ignored else "")
        step = differing[wrong[0]]
        names = sorted(
            (name for name in wrong if differing[name] == step), key=volatile.__contains__
        )
        cause = "Look for state that is excluded, or that lies in a library or another process."
        if names[0] in volatile:
            cause = "It differs between two resumes too, so the script is not deterministic."
        others = f", as do {listing(names[1:])}" if names[1:] else ""
        return False, (
            f"{script} does not resume exactly: from step {at}, {names[0]} differs after step "
            f"{step}{others}. {cause}"
        )

    def _start(self, name: str) -> Notes:
        trial = self._trial._replace(name=name)
        print(f"achar: running {self._command[0]}, {name}", file=sys.stderr)
        command = [sys.executable, "-c", _LAUNCHER, *self._command]
        environment = {**os.environ, VARIABLE: json.dumps(trial)}
        output = trial.notes.with_suffix(".log")
        with open(output, "wb") as log:
            process = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        try:
            status = process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        lines = trial.notes.read_text().splitlines() if trial.notes.exists() else []
        notes: Notes = {}
        for place, digests, arrays in map(json.loads, lines):
            notes[place[0], json.dumps(place)] = digests
            self._arrays.update(arrays)
        if status and max(notes, default=(0,))[0] < trial.last_step:
            with open(output, errors="replace") as printed:
                shutil.copyfileobj(printed, sys.stderr)
            raise Error(f"{self._command[0]} failed with status {status} when {name}")
        return notes


def _first_differences(ours: Notes, theirs: Notes) -> dict[str, int]:
    """Return the first step after which each variable differs, earliest first."""
    found: dict[str, int] = {}
    for place in sorted(ours.keys() & theirs.keys()):
        for name in ours[place] | theirs[place]:
            if ours[place].get(name) != theirs[place].get(name):
                found.setdefault(name, place[0])
    if steps := {step for step, _ in ours} ^ {step for step, _ in theirs}:
        found["the number of steps"] = min(steps)
    return found
