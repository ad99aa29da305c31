"""Fingerprints a captured function by what sacred passes it, and a run by what it has recorded."""

from typing import TYPE_CHECKING, Any

from sacred.experiment import Experiment
from sacred.run import Run

from achar._libraries.sacred import running
from achar._native.walk import Global, Named, Recipe
from achar._objects.functions.reducers import clone

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_CAPTURED = Global("sacred.config.captured_function", "captured_function")
_SET_BY_SACRED = ("config", "logger", "rnd", "run", "signature", "uses_randomness")


def reducer_for(cls: type) -> "Reducer | None":
    if issubclass(cls, Run):
        return _reduce_run
    return _reduce_experiment if issubclass(cls, Experiment) else None


def of_captured(proxy: Any) -> Recipe | None:
    """Return what to hash for a proxy of wrapt, or `None` if it is not a captured function."""
    wrapper = getattr(proxy, "_self_wrapper", None)
    if getattr(wrapper, "__module__", None) != _CAPTURED.module:
        return None
    function = proxy.__wrapped__
    # The rest of the configuration is left out, since its seed is new in each run.
    offered = {**function.config, "_config": function.config, "_run": function.run}
    passed = {name: offered[name] for name in function.signature.arguments if name in offered}
    if function.uses_randomness:
        passed["_rnd"] = function.rnd
    bare = clone(function)
    bare.__dict__ = {key: one for key, one in vars(function).items() if key not in _SET_BY_SACRED}
    return Recipe(_CAPTURED, (), Named(None, {"__wrapped__": bare, **passed}))


def _reduce_run(run: Any, session: "Session") -> Any:
    if not running.is_running(run):
        return NotImplemented
    state = {name: getattr(run, name) for name in ("_id", "config", "info", "result")}
    # A call that logs a metric changes the run, and so is not taken for one that can be skipped.
    state["metrics"] = getattr(run._metrics, running.STEPS)
    return Recipe(type(run), (run.experiment_info["name"],), state)


def _reduce_experiment(experiment: Any, session: "Session") -> Any:
    if not running.is_running(experiment.current_run):
        return NotImplemented
    return Recipe(type(experiment), (), {"current_run": experiment.current_run})
