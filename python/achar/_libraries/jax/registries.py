"""Saves how a class is registered as a pytree node, and registers the loaded class."""

import dataclasses
import gc
import inspect
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from types import FrameType, FunctionType
from typing import Any

from jax import tree_util
from jax._src.tree_util import _registry

from achar._objects.classes import introspect

DESCRIBED = ("jax._src.tree_util",)


def describe(cls: type) -> tuple[Any, ...] | None:
    return _registration(cls) if cls in _registry else None


def enter(cls: Any, way: str, *arguments: Any) -> None:
    if way == "dataclass":
        data, static = arguments
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        dropped = [field.name for field in fields if field.name not in (*data, *static)]
        tree_util.register_dataclass(cls, data, static, dropped)
    elif way == "static":
        tree_util.register_static(cls)
    else:
        flatten, unflatten, with_keys = arguments
        if with_keys is None:
            tree_util.register_pytree_node(cls, flatten, unflatten)
        else:
            tree_util.register_pytree_with_keys(cls, with_keys, unflatten, flatten)


@cache  # JAX never forgets a class either.
def _registration(cls: type) -> tuple[Any, ...]:
    flatten, unflatten = _registry[cls]
    if fields := _captured(flatten, "register_dataclass"):
        return "dataclass", fields["data_fields"], fields["meta_fields"]
    if _captured(unflatten, "register_static") is not None:
        return ("static",)
    if given := _captured(flatten, "register_pytree_with_keys"):
        return "functions", None, unflatten, given["flatten_with_keys"]
    if sys.getprofile() is None:
        return "functions", flatten, unflatten, _flatten_with_keys(cls)
    with ThreadPoolExecutor(1) as thread:  # This thread's profiler has to stay in place.
        return "functions", flatten, unflatten, thread.submit(_flatten_with_keys, cls).result()


def _captured(function: Any, maker: str) -> dict[str, Any] | None:
    """Return the variables of a closure that JAX's function `maker` made, or `None`."""
    if type(function) is not FunctionType or function.__module__ not in DESCRIBED:
        return None
    is_made = function.__qualname__.startswith(f"{maker}.")
    return dict(inspect.getclosurevars(function).nonlocals) if is_made else None


def _flatten_with_keys(cls: type) -> Any:
    """Find the function that names a node's children. JAX keeps it in C++, and only calls it."""
    try:
        blank = introspect.native(cls, "__new__")(cls)
    except TypeError:  # An abstract class has no instances to flatten.
        return None
    plain = _first_call(tree_util.default_registry.flatten_one_level, blank)
    keyed = _first_call(tree_util.default_registry.flatten_one_level_with_keys, blank)
    if keyed is None or keyed == plain:
        return None
    function, before, after = keyed
    return partial(function, *before, **after) if before or after else function


def _first_call(flatten: Any, blank: object) -> Any:
    """Return the Python function that `flatten` gives `blank` to, and its other arguments.

    The function is stopped before its first line.
    """
    calls = []

    def stop(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            names, rest, _, values = inspect.getargvalues(frame)
            given = [*(values[name] for name in names), *(values[rest] if rest else ())]
            if places := [at for at, value in enumerate(given) if value is blank]:
                after = {name: values[name] for name in names[places[0] + 1 :]}
                calls.append((frame, given[: places[0]], after))
                raise InterruptedError

    with suppress(Exception):
        sys.setprofile(stop)
        try:
            flatten(blank)
        finally:
            sys.setprofile(None)
    for frame, before, after in calls:
        for held in gc.get_referents(frame):
            if type(held) is FunctionType and held.__code__ is frame.f_code:
                return held, before, after
    return None
