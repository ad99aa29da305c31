"""Records how a run began: the baseline that its process took when it asked to resume."""

from typing import NamedTuple

from achar._checkpoints.script import settings
from achar._checkpoints.script.variables import Program, baseline_of
from achar._state.baseline import Baseline
from achar._state.shards import showing_shards


class Start(NamedTuple):
    baseline: Baseline
    bound_next: set[str]
    """The variables that the script binds after it resumes, whatever a resume puts in them."""

    @classmethod
    @showing_shards()
    def now(cls) -> "Start":
        program = Program()
        return cls(baseline_of(program.roots()), program.bound_next())

    @classmethod
    def guessed(cls, program: Program) -> "Start":
        baseline = baseline_of([])
        settings.add_settings(baseline, program.roots(), program)
        return cls(baseline, set())
