"""Binds what a running experiment saved to the one that is running now, or to none."""

from functools import partial
from typing import Any

from achar._libraries.sacred import running
from achar._objects import load_context


def sacred_running(cls: Any, name: str) -> Any:
    """Return the running experiment or its run. A plain load takes only one of the same name."""
    from sacred.run import Run

    experiment = running.experiment()
    if experiment is None or (load_context.current().on_resume is None and experiment.path != name):
        return cls.__new__(cls)
    return experiment.current_run if issubclass(cls, Run) else experiment


def sacred_fill(obj: Any, state: dict[str, Any]) -> None:
    """Fill a blank, which reports to no observer. A resumed run takes over `info` and its steps."""
    if not vars(obj):
        vars(obj).update(state)
    elif "info" in state and (on_resume := load_context.current().on_resume) is not None:
        on_resume.append(partial(obj.info.update, state["info"]))
        steps = getattr(state["_metrics"], running.STEPS)
        on_resume.append(partial(getattr(obj._metrics, running.STEPS).update, steps))


def sacred_config(name: str, saved: dict[str, Any]) -> Any:
    """Return the `_config` of the captured function `name` in a resumed run, or the saved one."""
    from sacred.config.custom_containers import ReadOnlyDict

    is_resume = load_context.current().on_resume is not None
    function = running.captured_functions().get(name) if is_resume else None
    return ReadOnlyDict(saved) if function is None else function.config


def sacred_function(name: str, copy: Any) -> Any:
    """Return the running experiment's captured function `name`, or else the saved copy."""
    return (
        load_context.current()
        .scratch.get(sacred_function, running.captured_functions)
        .get(name, copy)
    )
