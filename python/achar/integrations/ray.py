"""Makes Ray pickle its tasks, actors and objects with achar."""

import copy
import inspect
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any

from achar._libraries.multiprocessing.survey import Survey
from achar._libraries.multiprocessing.tasks import TaskSession
from achar._objects.classes import declarations
from achar._objects.functions.importability import global_for
from achar._objects.scopes import Scope, Stage
from achar.integrations._cluster import dumps_for, loads
from achar.integrations._extras import require
from achar.pickle import Pickler

__all__ = ["disable", "enable"]

_originals: dict[tuple[Any, str], Any] = {}
_is_submitting = ContextVar("achar.ray.is_submitting", default=False)
_carriers: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()
_exported: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()
"""For each actor class, a hash of the pickle that workers have been given."""
_of_clients: set[type] = set()
"""In the server of Ray's client mode, the classes that cloudpickle has brought. It can match a
result with the client's class only while its own copy is alive."""
_current: tuple[object, Scope] = None, Scope()
"""In a worker, the id of the task that it runs or of the actor that it is, and its scope."""


class _Call:
    """A function and its arguments in one pickle. Ray would untie a model from its optimizer."""

    def __init__(self, function: Any, values: dict[int | str, Any]) -> None:
        self.function, self.values = function, values

    def __call__(self, /, *references: Any, **keywords: Any) -> Any:
        """Take what Ray has resolved, with `None` at each position that this holds itself."""
        args = (self.values.get(place, value) for place, value in enumerate(references))
        keywords |= {name: value for name, value in self.values.items() if type(name) is str}
        return self.function(*args, **keywords)


def enable() -> None:
    """Pickle with achar in this process, and in the workers of its job."""
    pickling = require("ray.cloudpickle", "ray")
    from ray.actor import ActorClass, ActorHandle
    from ray.remote_function import RemoteFunction

    if _originals:
        return
    hooks: dict[tuple[Any, str], Any] = {
        (RemoteFunction, "_remote"): _submit_function,
        (ActorClass, "_remote"): _submit_actor,
        (ActorHandle, "_actor_method_call"): lambda submit, *args, **kwargs: submit(
            *args, **kwargs
        ),
    }
    # All are looked up first, so that a version which lacks one is left as it was.
    _originals.update({place: getattr(*place) for place in (*hooks, (pickling, "dumps"))})
    for place, hook in hooks.items():
        setattr(*place, _submitting(hook, _originals[place]))
    pickling.dumps = _dumps


def disable() -> None:
    """Go back to Ray's pickler in this process."""
    require("ray.cloudpickle", "ray")
    while _originals:
        place, original = _originals.popitem()
        setattr(*place, original)


def _submitting(hook: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    from ray._private.client_mode_hook import client_mode_should_convert

    @wraps(original)
    def submit(*args: Any, **kwargs: Any) -> Any:
        if client_mode_should_convert():
            return original(*args, **kwargs)
        token = _is_submitting.set(True)
        try:
            return hook(original, *args, **kwargs)
        finally:
            _is_submitting.reset(token)

    return submit


def _submit_function(
    submit: Any, remote: Any, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any
) -> Any:
    """Send a script's function with each call. Ray would send it once, for workers to keep."""
    from ray import ObjectRef
    from ray._common.signature import extract_signature, validate_args

    function = remote._function
    is_local = remote._is_cross_language or getattr(_worker(), "_load_code_from_local", False)
    if is_local or _is_importable(remote):
        return submit(remote, args, kwargs, *rest, **options)
    if remote not in _carriers:
        _carriers[remote] = _carrier_of(remote), extract_signature(function)
    carrier, signature = _carriers[remote]
    args, kwargs = args or (), kwargs or {}
    validate_args(signature, args, kwargs)
    given = (*enumerate(args), *kwargs.items())
    call = _Call(function, {key: one for key, one in given if not isinstance(one, ObjectRef)})
    args = [None if place in call.values else one for place, one in enumerate(args)]
    kwargs = {name: one for name, one in kwargs.items() if name not in call.values}
    # It is loaded last, so its classes are not left with the read-only arrays of a reference's.
    return submit(carrier, args, {**kwargs, "_achar_function": call}, *rest, **options)


def _is_importable(remote: Any) -> bool:
    return global_for(remote._function, TaskSession()) is not None


def _carrier_of(remote: Any) -> Any:
    """Return a remote function with the name and options of `remote` that calls its argument."""

    def call(*args: Any, _achar_function: Any, **kwargs: Any) -> Any:
        return _achar_function(*args, **kwargs)

    def generate(*args: Any, _achar_function: Any, **kwargs: Any) -> Iterator[Any]:
        yield from _achar_function(*args, **kwargs)

    carrier = copy.copy(remote)
    carrier._function = generate if inspect.isgeneratorfunction(remote._function) else call
    for name in ("__module__", "__name__", "__qualname__"):
        setattr(carrier._function, name, getattr(remote._function, name, "call"))
    carrier._function_signature = carrier._last_export_cluster_and_job = None
    carrier._uuid = uuid.uuid4()
    return carrier


def _submit_actor(submit: Any, actor_class: Any, *args: Any, **kwargs: Any) -> Any:
    """Have Ray export an actor's class again, under a new name, if it has changed."""
    from ray._raylet import PythonFunctionDescriptor

    about = actor_class.__ray_metadata__
    if isinstance(about.actor_creation_function_descriptor, PythonFunctionDescriptor):
        with suppress(Exception):  # Ray reports a class that cannot be pickled.
            digest = hash(_dumps(about.modified_class))
            if _exported.setdefault(actor_class, digest) != digest:
                _exported[actor_class], about.last_export_cluster_and_job = digest, None
                about.actor_creation_function_descriptor = PythonFunctionDescriptor.from_class(
                    about.modified_class.__ray_actor_class__
                )
    return submit(actor_class, *args, **kwargs)


def _dumps(obj: object, protocol: int | None = None, buffer_callback: Any = None) -> bytes:
    from ray.cloudpickle import CloudPickler

    # Keep the reducers that Ray (for reference counting) and the user added to cloudpickle's.
    added = {
        cls: reducer
        for cls, reducer in CloudPickler.dispatch.maps[0].items()
        if getattr(reducer, "__module__", None) != CloudPickler.__module__
    }
    if "ray.util.client.server.server" in sys.modules:
        _of_clients.update(sys.modules[CloudPickler.__module__]._DYNAMIC_CLASS_TRACKER_BY_CLASS)
    session = TaskSession(dispatch_table={**Pickler.dispatch_table, **added})
    load = _load_task if _is_submitting.get() else _load_input
    # Ray makes out-of-band arrays read-only, but not a function's. It puts each value in a list.
    first = obj[0] if type(obj) is list and obj else None
    function = (
        first.function if type(first) is _Call else first if inspect.isfunction(first) else None
    )
    return dumps_for(load, obj, session, protocol or 5, buffer_callback, function)


def _load_input(stream: bytes, buffers: list[Any]) -> Any:
    return _load_task(stream, buffers, "input")


def _load_task(stream: bytes, buffers: list[Any], stage: Stage = "task") -> Any:
    import ray

    if _worker().mode != ray.WORKER_MODE or not _worker().connected:
        return loads(stream, buffers)
    enable()
    with _scope().at(stage):
        return loads(stream, buffers)


def _scope() -> Scope:
    """Return the scope of the running task. An actor has one for life, and keeps what it sets."""
    global _current
    worker, (key, scope) = _worker(), _current
    if (actor := worker.actors.get(worker.actor_id)) is not None:
        if key != worker.actor_id:
            survey = Survey(
                one for cls in type(actor).__mro__ for one in (cls, *declarations.methods_of(cls))
            )
            scope.kept = survey.kept([*survey.assigned, *survey.exposed])
            _current = worker.actor_id, scope
    elif threading.current_thread() is threading.main_thread() and key != worker.current_task_id:
        scope.close()
        _current = worker.current_task_id, Scope(after=scope)
    return _current[1]


def _worker() -> Any:
    from ray._private.worker import global_worker

    return global_worker
