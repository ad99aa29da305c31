"""Finds the experiment that is running, and its captured functions."""

import sys
from collections import Counter
from traceback import walk_stack
from typing import Any

STEPS = "_metric_step_counter"
"""The attribute in which a run's metrics have the last step of each."""


def experiment() -> Any:
    """Return the innermost running experiment, or `None`. sacred keeps it only on the stack."""
    if (module := sys.modules.get("sacred.experiment")) is None:
        return None
    code = module.Experiment.run.__code__
    for top in (sys._getframe(), *sys._current_frames().values()):
        for frame, _ in walk_stack(top):
            if frame.f_code is code and is_running(frame.f_locals["self"].current_run):
                return frame.f_locals["self"]
    return None


def is_running(run: Any) -> bool:
    return getattr(run, "status", None) == "RUNNING"


def captured_functions() -> dict[str, Any]:
    """Return those of the running experiment, by names that the next run will give them too."""
    found: dict[str, Any] = {}
    counts: Counter[str] = Counter()
    if (running := experiment()) is not None:
        for ingredient, _ in running.traverse_ingredients():
            for function in ingredient.captured_functions:
                name = f"{ingredient.path}:{function.__qualname__}"
                counts[name] += 1
                found[f"{name}:{counts[name]}"] = function
    return found
