"""Keeps out of a run's state the `id()` values by which Keras knows variables and layers."""

import copy
import json
from typing import Any

from achar import _libraries
from achar._libraries.keras.reducers import KEYED_BY_VARIABLE
from achar._state import kinds
from achar._state.kinds import Parts


class _Tracker(kinds.Instance):
    def parts(self, obj: Any) -> Parts:
        return {**super().parts(obj), "stored_ids": sum(map(len, obj.stored_ids.values()))}

    def finish(self, obj: Any, changed: Parts) -> None:
        obj.stored_ids = {name: set(map(id, store)) for name, (_, store) in obj.config.items()}


class _Optimizer(kinds.Instance):
    """Its tables are shown as JSON, in the order of its variables."""

    ignored = ("_exclude_from_weight_decay",)  # It is read only by `build`.

    def parts(self, obj: Any) -> Parts:
        parts = super().parts(obj)
        for name in filter(parts.get, KEYED_BY_VARIABLE):
            parts[name] = json.dumps([parts[name].get(id(v)) for v in obj._trainable_variables])
        return parts

    def finish(self, obj: Any, changed: Parts) -> None:
        for name in KEYED_BY_VARIABLE:
            if type(text := vars(obj).get(name)) is str:
                pairs = zip(obj._trainable_variables, json.loads(text), strict=True)
                vars(obj)[name] = {id(v): value for v, value in pairs if value is not None}


def kind_of_class(cls: type) -> Any:
    names = {base.__name__ for base in cls.__mro__ if base.__module__.startswith("keras.")}
    if "Function" in names:
        is_module = "TorchLayer" in names
        kind = _libraries.hook("torch", "state").kind_of_class(cls) if is_module else kinds.INSTANCE
        kind = copy.copy(kind)
        kind.ignored = (*kind.ignored, "_nodes")  # A graph's nodes never change.
        return kind
    if "BaseOptimizer" in names:
        return _Optimizer()
    return _Tracker() if "Tracker" in names else NotImplemented
