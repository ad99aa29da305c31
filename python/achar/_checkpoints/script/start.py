"""Records how a run began: the baseline that its process took when it asked to resume."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from achar._checkpoints.script import captures, settings
from achar._checkpoints.script.variables import Program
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
        return cls(program.baseline(), program.bound_next())

    @classmethod
    def guessed(
        cls, program: Program, definitions: Sequence[Any], glimpse: settings.Glimpse | None
    ) -> "Start":
        """Stand in for a start that was not recorded, given the callables that are being saved."""
        held = {id(value) for each in definitions for value in captures.held_by(each)}
        wanted = [name for name, value in program.script.items() if id(value) in held]
        baseline = Baseline(lambda node, key: False)
        settings.add_settings(baseline, program.roots(wanted), program, glimpse)
        return cls(baseline, set())
