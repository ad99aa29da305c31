"""An object's attributes, and the state that its own pickling methods make of them."""

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any

from achar._objects.attributes import attributes_of, definer, flatten_state, set_attributes
from achar._state import kinds
from achar._state.classify import is_users
from achar._state.in_place.outline import Outline
from achar._state.in_place.pairs import Call, Pair, has_methods
from achar._state.in_place.terms import Kept
from achar._state.kinds import CONTENTS, SIMPLE, Key, Parts

if TYPE_CHECKING:
    from achar._state.in_place.matching import Matching


def visit_attributes(
    matching: "Matching",
    pair: Pair,
    saved: dict[Any, Any],
    live: dict[str, Any],
    skipped: Collection[Key] = (),
) -> Parts:
    ignored = getattr(pair.kind, "ignored", ())
    return {
        key: matching.visit(value, live.get(key), pair.name_of(key))
        for key, value in saved.items()
        if type(key) is str and key not in ignored and key not in skipped
    }


def match_instance(
    matching: "Matching", pair: Pair, state: Any, skipped: Collection[Key] = ()
) -> None:
    """Plans the attributes of a bound object. Those that the checkpoint lacks stay."""
    live, kind = pair.live, pair.kind if not has_methods(pair) else kinds.INSTANCE
    if state is None:
        return
    if not _sets_its_state(pair):
        attributes, saved = attributes_of(live), flatten_state(state)
        # A `__getstate__` blanks what cannot be saved.
        if is_users(getattr(definer(type(live), "__getstate__"), "__module__", None)):
            shown = flatten_state(live.__getstate__())
            blanked = (key for key in shown if shown[key] is saved.get(key, ...) is None)
            skipped = {*skipped, *(key for key in blanked if attributes.get(key) is not None)}
        return matching.plan(
            pair, visit_attributes(matching, pair, saved, attributes, skipped), kind
        )
    shown = live.__getstate__()
    if type(state) is type(shown) is dict and all(type(key) is str for key in state):
        state = all_kept(shown) | visit_attributes(matching, pair, state, shown, skipped)
    else:
        state = matching.visit(state, shown, pair.name)
    held = attributes_of(live).items()
    services = {k: v for k, v in held if matching.is_left_alone(v) and not callable(v)}
    matching.plan(pair, {CONTENTS: state}, Call(partial(_set_state, services)))


def _sets_its_state(pair: Pair) -> bool:
    """Whether the object's own `__setstate__` is needed, and may be given data without trust."""
    setter = definer(type(pair.live), "__setstate__")
    is_own = pair.kind is kinds.INSTANCE and is_users(type(pair.live).__module__)
    return setter is not None and (is_own or has_methods(pair) or is_users(setter.__module__))


def is_readable(pair: Pair, outline: Outline) -> bool:
    """Whether the state is the attributes, or else the object can be given it as it is."""
    live, state = pair.live, outline.state
    if not hasattr(type(live), "__setstate__") or _sets_its_state(pair):
        return True
    shown, attributes = live.__getstate__(), attributes_of(live)
    if type(state) is not dict or type(shown) is not dict:
        return False
    # scikit-learn adds its version, for instance.
    added = [key for key in shown if key not in attributes]
    is_plain = all(key in shown and shown[key] is value for key, value in attributes.items())
    if not is_plain or any(type(shown[k]) not in SIMPLE or shown[k] != state.get(k) for k in added):
        return False
    for key in added:
        state.pop(key, None)
    return True


def all_kept(values: dict[str, Any]) -> dict[str, Kept]:
    return {key: Kept(value) for key, value in values.items()}


def _set_state(services: dict[str, Any], obj: Any, state: Any) -> None:
    type(obj).__setstate__(obj, state)
    set_attributes(obj, services)
