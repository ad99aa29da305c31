"""Matches an object's attributes, or the state that its own `__getstate__` returns."""

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any

from achar._objects.attributes import attributes_of, definer, flatten_state, set_attributes
from achar._state import kinds
from achar._state.classify import is_users
from achar._state.in_place.pairs import Call, Pair, uses_state_dict
from achar._state.in_place.structure import Structure
from achar._state.in_place.terms import Kept, Term, name_of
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
    """Add a step that sets a bound object's attributes. Those not in the checkpoint are kept."""
    live, kind = pair.live, pair.kind if not uses_state_dict(pair) else kinds.INSTANCE
    if state is None:
        return
    if not _sets_its_state(pair):
        attributes, saved = attributes_of(live), flatten_state(state)
        # Keep live attributes that the user's `__getstate__` sets to `None` as unpicklable.
        if is_users(getattr(definer(type(live), "__getstate__"), "__module__", None)):
            shown = flatten_state(live.__getstate__())
            blanked = (key for key in shown if shown[key] is saved.get(key, ...) is None)
            skipped = {*skipped, *(key for key in blanked if attributes.get(key) is not None)}
        return matching.add_step(
            pair, visit_attributes(matching, pair, saved, attributes, skipped), kind
        )
    shown = live.__getstate__()
    if type(state) is type(shown) is dict and all(type(key) is str for key in state):
        state = all_kept(shown) | visit_attributes(matching, pair, state, shown, skipped)
    else:
        state = matching.visit(state, shown, pair.name)
    held = attributes_of(live).items()
    services = {k: v for k, v in held if matching.is_left_alone(v) and not callable(v)}
    matching.add_step(pair, {CONTENTS: state}, Call(partial(_set_state, services)))


def _sets_its_state(pair: Pair) -> bool:
    """Return whether to call the object's own `__setstate__`, which then needs no trust."""
    if _is_filled(pair):
        return False
    setter = definer(type(pair.live), "__setstate__")
    is_own = pair.kind is kinds.INSTANCE and is_users(type(pair.live).__module__)
    return setter is not None and (is_own or uses_state_dict(pair) or is_users(setter.__module__))


def _is_filled(pair: Pair) -> bool:
    """Return whether the save took the attributes themselves, past the class's own pickling."""
    return type(pair.saved) is Term and name_of(pair.saved.setter) == "std_fill"


def is_readable(pair: Pair, structure: Structure) -> bool:
    """Return whether the saved state is plain attributes, or may go to `__setstate__` as it is."""
    live, state = pair.live, structure.state
    if not hasattr(type(live), "__setstate__") or _sets_its_state(pair) or _is_filled(pair):
        return True
    shown, attributes = live.__getstate__(), attributes_of(live)
    if type(state) is not dict or type(shown) is not dict:
        return False
    # `__getstate__` may add constants, as scikit-learn adds its version.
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
