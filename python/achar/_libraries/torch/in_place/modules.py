"""Matches a saved `nn.Module` with a live one."""

from typing import Any

from torch.nn import Module

from achar._libraries.torch.internals import modules as internals
from achar._libraries.torch.internals.modules import BUFFERS, CHILDREN, PARAMETERS
from achar._libraries.torch.rebuild.modules import nn_repack
from achar._state import kinds
from achar._state.in_place.instances import match_instance
from achar._state.in_place.matching import Matching
from achar._state.in_place.pairs import Call, Pair, Role
from achar._state.in_place.structure import structure_of
from achar._state.in_place.terms import Kept, Term, class_name, maker_of, name_of
from achar._state.kinds import CONTENTS

_TABLES = (PARAMETERS, BUFFERS, CHILDREN)
# These calls take the module's class as their first argument.
_MAKERS = ("copyreg._reconstructor", "nn_distributed", "nn_parametrized", "nn_transformer")


def _read(saved: Any) -> tuple[Any, dict[str, Any] | None]:
    """Return the class and the attributes of a saved module."""
    if type(saved) is not Term:
        return None, None
    cls, state = saved.args[0] if maker_of(saved) in _MAKERS else saved.maker, saved.state
    if name_of(saved.setter) in ("compiled_fill", "nn_repack"):
        state = state[0]
    return cls, state if type(state) is dict and CHILDREN in state else None


def match_wrapped(matching: Matching, pair: Pair) -> bool:
    """Match through a compile or parallel wrapper on either side, ignoring its own attributes."""
    cls, state = _read(pair.saved)
    if state is None:
        return False
    word = "OptimizedModule" if name_of(cls) == "compiled_blank" else (class_name(cls) or ("",))[-1]
    saved = _table(state[CHILDREN]).get(internals.WRAPPERS.get(word), pair.saved)
    live = pair.live._modules.get(internals.wrapped_name(type(pair.live)), pair.live)
    if saved is pair.saved and live is pair.live:
        return False
    if saved is not pair.saved:
        matching.bound.setdefault(id(pair.saved), pair.live)
    if live is not pair.live and "training" in state.keys() & vars(pair.live):
        matching.add_step(pair, {"training": state["training"] is True})
    matching.visit(saved, live, pair.name, "weight")
    return True


def match(matching: Matching, pair: Pair) -> None:
    saved, live = pair.saved, pair.live
    cls, state = _read(saved)
    if state is None:
        return matching.match_opaque(pair)
    becomes = getattr(type(live), "cls_to_become", None)
    if not matching.is_class(cls, internals.parametrized_base(type(live)) or type(live), becomes):
        return matching.mismatch(pair)
    matching.bind(pair)
    if name_of(saved.setter) == "nn_repack":
        _match_packed(matching, pair, *saved.state[1:])
    state[internals.TRANSIENT_BUFFERS] |= live._non_persistent_buffers_set
    for name in _TABLES:
        _match_table(matching, pair, name, state)
    for name in internals.HOOK_TABLES:
        _match_hooks(matching, pair, state.get(name), vars(live).get(name))
    return match_instance(matching, pair, state, (*_TABLES, *internals.HOOK_TABLES))


def _table(saved: Any) -> dict[Any, Any]:
    structure = structure_of(saved.args[0] if maker_of(saved) == "nn_hooks" else saved, dict)
    return structure.items if structure else {}


def _match_table(matching: Matching, pair: Pair, name: str, state: dict[str, Any]) -> None:
    saved, live = _table(state[name]), vars(pair.live)[name]
    transient = state[internals.TRANSIENT_BUFFERS]

    def names(table: dict[str, Any]) -> dict[str, None]:
        """List the keys that both sides must have. A buffer may be a cache, or still `None`."""
        if name == BUFFERS:
            return dict.fromkeys(key for key in table if key not in transient)
        return dict.fromkeys(key for key, value in table.items() if value is not None)

    matching.compare_names(pair, names(saved), names(live))
    items = {key: Kept(value) for key, value in live.items()}
    for key, value in saved.items():
        role: Role = "loose" if key in transient or value is None else "weight"
        items[key] = matching.visit(value, live.get(key), pair.name_of(key), role)
    if items:
        matching.add_step(pair._replace(live=live), {CONTENTS: items}, kinds.Dict())


def _match_hooks(matching: Matching, pair: Pair, saved: Any, live: Any) -> None:
    """Keep the live hooks, but restore those that are objects, since they may hold counters."""
    if live and isinstance(live, dict):
        for hook, twin in zip(_table(saved).values(), live.values(), strict=False):
            if type(hook) is Term and (
                hook.keywords is None or matching.is_class(hook.maker, type(twin))
            ):
                matching.visit(hook, twin, pair.name_of("<hook>"))


def _match_packed(matching: Matching, pair: Pair, entries: Any, version: Any) -> None:
    """Match a module's extra state and packed weights, which its own methods have to load."""
    own = internals.own_state(pair.live)
    state = {}
    for key, value in entries.items():
        role: Role = "loose" if key == internals.EXTRA_STATE else "weight"
        state[key] = matching.visit(value, own.get(key), pair.name_of(key), role)
    matching.add_step(pair, {CONTENTS: (state, version)}, Call(_repack))


def _repack(module: Module, state: tuple[Any, Any]) -> None:
    attributes = dict(vars(module))
    vars(module).clear()
    nn_repack(module, (attributes, *state))
