"""Reduces Keras objects to their attributes.

Their own `__reduce__` writes a dated ZIP of configurations and weights. It lacks the script's
classes, seed state, other attributes and all sharing with the rest of the saved object.
"""

import gc
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import keras

from achar._native.walk import Global, Named, Recipe
from achar._objects.attributes import definer, flatten_state

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_BLANK = Global("achar._rebuild", "keras_blank")
_FILL = Global("achar._rebuild", "keras_fill")
_NODE_KEY = Global("keras.src.ops.function", "make_node_key")

# Keras makes these again when they are next needed.
_CACHES = (
    *("train_function", "test_function", "predict_function"),
    *("_eval_epoch_iterator", "_jax_state", "ddp_model"),
)
# These change when a model predicts, or when a layer becomes part of another model.
_SET_BY_USE = (
    *("training", "_called", "_losses", "_loss_ids", "_inbound_nodes", "_outbound_nodes"),
    *("stop_training", "stop_evaluating", "stop_predicting", "_jax_state_synced", *_CACHES),
)
KEYED_BY_VARIABLE = (
    "_trainable_variables_indices",
    "_weight_decay_by_var_key",
    "_var_to_optimizer_idx",
    "_exclude_from_weight_decay_cache",
)


def reducer_for(cls: type) -> "Reducer | None":
    # TensorFlow tracks attributes in its own way, so there Keras's pickling stays.
    if not hasattr(keras, "Operation") or keras.backend.backend() == "tensorflow":
        return None
    owner: Any = definer(cls, "__reduce__")
    if definer(cls, "__reduce_ex__") is not object:
        return None
    is_ours = issubclass(cls, keras.Variable | keras.KerasTensor) or cls.__name__ == "Tracker"
    return _reduce if owner.__name__ == "KerasSaveable" or (owner is object and is_ours) else None


def _reduce(obj: Any, session: "Session") -> Recipe:
    if not getattr(obj, "_jax_state_synced", True):
        obj.jax_state_sync()  # During `fit`, the weights live outside the variables.
    state = flatten_state(obj.__getstate__())
    state.update((name, None) for name in _CACHES if name in state)
    if "_outbound_nodes" in state:
        state["_outbound_nodes"] = []  # Nothing reads them, and they lead to other models.
    _replace_ids(obj, state)
    if session.is_fingerprint:
        is_symbol = isinstance(obj, keras.KerasTensor)
        for name in ("name",) if is_symbol else _SET_BY_USE:
            state.pop(name, None)
        if children := state.get("_modules"):  # torch's view of the variables follows the mode.
            state["_modules"] = {k: v for k, v in children.items() if k != "_torch_params"}
    if isinstance(obj, keras.Variable):
        state["_value"] = Named(None, state["_value"])
    names = Named(None, _named_parts(obj), "owned")
    arguments = type(obj), keras.backend.backend()
    return Recipe(_BLANK, arguments, (names, Named(None, state)), setter=_FILL)


def _named_parts(obj: Any) -> dict[str, Any]:
    """Return the object's own variables and children, by their names in Keras."""
    own = vars(obj)
    stores = ("_layers", "_trainable_variables", "_non_trainable_variables", "_seed_generators")
    is_layer = isinstance(obj, keras.Layer)
    parts = [
        part for name in (stores if is_layer else ("_variables",)) for part in own.get(name, ())
    ]
    named = {part.name: part for part in reversed(parts)}
    if is_layer and own.get("optimizer") is not None:
        named["optimizer"] = own["optimizer"]
    return dict(reversed(named.items()))


def _replace_ids(obj: Any, state: dict[str, Any]) -> None:
    """Replace each `id()` that Keras keeps with a recipe for that of the loaded object."""
    if "stored_ids" in state:
        stores = state["config"].items()
        state["stored_ids"] = {
            name: _ids(one for one in store if obj.is_in_store(name, one))
            for name, (_, store) in stores
        }
    if "_loss_ids" in state:
        state["_loss_ids"] = _ids(one for one in obj._losses if id(one) in obj._loss_ids)
    if isinstance(obj, keras.Function):
        keys = [
            Recipe(_NODE_KEY, (operation, at))
            for operation in obj._operations
            for at in range(len(operation._inbound_nodes) or 1)
            if f"{id(operation)}_ib-{at}" in obj._nodes
        ]
        state["_nodes"] = Recipe(set, (keys,))
    if isinstance(obj, keras.Optimizer):
        excluded = state.get("_exclude_from_weight_decay", ())
        known = _variables(obj, {*excluded, *state["_trainable_variables_indices"]})
        if excluded:
            state["_exclude_from_weight_decay"] = _ids(v for v in known if id(v) in excluded)
        for name in KEYED_BY_VARIABLE:
            if table := state.get(name):
                pairs = [(Recipe(id, (v,)), table[id(v)]) for v in known if id(v) in table]
                state[name] = Recipe(dict, (pairs,))


def _ids(objects: Iterable[object]) -> Recipe:
    return Recipe(set, ([Recipe(id, (one,)) for one in objects],))


def _variables(optimizer: Any, ids: set[int]) -> list[Any]:
    """Return the variables that these ids mean. Until it is built, an optimizer has only ids."""
    known = list(optimizer._trainable_variables)
    if missing := ids - set(map(id, known)):
        found = (one for one in gc.get_objects() if id(one) in missing)
        known += sorted((v for v in found if isinstance(v, keras.Variable)), key=lambda v: v.path)
    return known
