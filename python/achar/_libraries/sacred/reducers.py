"""Saves a running experiment, its run and its configuration as references to the loader's."""

from typing import TYPE_CHECKING, Any

from sacred.config.custom_containers import ReadOnlyDict
from sacred.experiment import Experiment
from sacred.metrics_logger import MetricsLogger
from sacred.run import Run

from achar._libraries.sacred import running
from achar._native.walk import Global, Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_CONFIG = Global("achar._rebuild", "sacred_config")
_FILL = Global("achar._rebuild", "sacred_fill")
_RUNNING = Global("achar._rebuild", "sacred_running")

# What a run keeps where there is none to stand in for it. The host's details may be private.
_KEPT = ("_id", "config", "info", "status", "start_time", "root_logger", "run_logger")


def reducer_for(cls: type) -> "Reducer | None":
    if issubclass(cls, Run):
        return _reduce_run
    if issubclass(cls, Experiment):
        return _reduce_experiment
    return _reduce_config if cls is ReadOnlyDict else None


def _reduce_run(run: Any, session: "Session") -> Any:
    if session.is_fingerprint or not running.is_running(run):
        return NotImplemented
    name = run.experiment_info["name"]
    state = _emptied(run, _KEPT) | {
        "experiment_info": {"name": name},
        "_metrics": Recipe(
            MetricsLogger, (), {running.STEPS: getattr(run._metrics, running.STEPS)}
        ),
    }
    return Recipe(_RUNNING, (type(run), name), state, setter=_FILL)


def _reduce_experiment(experiment: Any, session: "Session") -> Any:
    """Leave out its observers and its functions, which lead to most of the script."""
    if not session.is_archive or not running.is_running(experiment.current_run):
        return NotImplemented
    state = _emptied(experiment, ("path", "current_run", "logger"))
    return Recipe(_RUNNING, (type(experiment), experiment.path), state, setter=_FILL)


def _emptied(obj: object, kept: tuple[str, ...]) -> dict[str, Any]:
    def blank(value: Any) -> Any:
        return next((cls() for cls in (list, set, dict, str) if isinstance(value, cls)), None)

    return {name: value if name in kept else blank(value) for name, value in vars(obj).items()}


def _reduce_config(config: Any, session: "Session") -> Any:
    if not session.is_checkpoint:
        return NotImplemented
    functions = session.scratch.get(_reduce_config, running.captured_functions).items()
    name = next((name for name, function in functions if function.config is config), None)
    return NotImplemented if name is None else Recipe(_CONFIG, (name, dict(config)))
