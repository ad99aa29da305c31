"""Runs a script once for `achar check`, saving to a temporary folder and logging each step."""

import json
import os
import runpy
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from achar._arrays.view import View
from achar._errors import SaveError
from achar._io import ranks
from achar._run.level import Level
from achar._run.loops import Loops
from achar._run.options import Options
from achar._run.originals import Originals, announce_native_writers
from achar._run.routes import Ending
from achar._run.schedule import Schedule
from achar._run.store import Store
from achar._state import random_state
from achar._state.digests import digest_of, digest_of_text, digest_of_view

# The trial is passed in the environment, so that ranks launched by the script take part too.
VARIABLE = "ACHAR_TRIAL"
GENERATORS = "the global generators"


class Trial(NamedTuple):
    scratch: str
    name: str
    saved_step: int
    last_step: int

    @property
    def notes(self) -> Path:
        return Path(self.scratch, f"{self.name}.jsonl")


class TrialStore(Store):
    """Saves checkpoints up to `saved_step`. After that it logs a digest of each variable."""

    def __init__(self, options: Options, schedule: Schedule) -> None:
        self._trial = Trial(*json.loads(os.environ[VARIABLE]))
        folder = os.path.join(self._trial.scratch, "runs", digest_of_text(options.folder))
        super().__init__(options._replace(folder=folder, keep=1, resume="auto"), schedule)
        announce_native_writers()

    def save(self, level: Level, step: int, ending: Ending) -> None:
        announce_native_writers()
        if step <= self._trial.saved_step:
            super().save(level, step, ending)
            return
        self.pickle_state(level)
        self.checkpoints.wait()
        baseline = self.baseline_of(level)
        digests, arrays = {}, []
        for name, value in self._capture(level, baseline).values().items():
            kind = baseline.kind_of(value)
            view = value if type(value) is View else kind and kind.view(value)
            arrays += [name] if view else []
            # Names in angle brackets are positions in iterables, which depend on workers' timing.
            if not name.startswith("<"):
                with suppress(SaveError):
                    digests[name] = (
                        digest_of_view(view) if view else digest_of(value, baseline.named_nodes)
                    )
        digests[GENERATORS] = digest_of(random_state.capture())
        place = [step, ranks.rank_and_size()[0], self._options.folder, level.path, ending]
        with open(self._trial.notes, "a") as file:
            file.write(json.dumps([place, digests, arrays]) + "\n")
        if step >= self._trial.last_step:
            self._schedule.agree(level.path)
            os.killpg(0, signal.SIGKILL)


def loops_for(options: Options) -> Loops:
    """Return the `Loops` for a `Run`. Under `achar check` they pause at every step."""
    if VARIABLE not in os.environ:
        return Loops(options)
    return Loops(options._replace(every_steps=1), TrialStore)


def run_script(arguments: list[str]) -> None:
    Originals(Path(Trial(*json.loads(os.environ[VARIABLE])).scratch)).watch()
    sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.realpath(arguments[0]))
    runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")
