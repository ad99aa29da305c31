"""Reduces hook tables and handles, whose ids come from one process-wide counter."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Named, Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_TABLE = Global("achar._rebuild", "nn_hooks")


def reducer_for(cls: type) -> "Reducer":
    return _reduce_handle


def reduce_tables(state: dict[str, Any], names: Iterable[str], session: "Session") -> None:
    """Make the named tables in `state` reserve their ids at load. A fingerprint renumbers them."""
    ranks: dict[Any, int] = {}
    for name in names:
        table = state.get(name)
        if not table or not isinstance(table, dict):
            continue
        if session.is_fingerprint:
            kept = [pair for pair in table.items() if not _is_added_by_use(pair[1])]
            # Flags such as `with_kwargs` are in other tables under the same ids.
            state[name] = OrderedDict(
                (ranks.setdefault(key, len(ranks)), hook) for key, hook in kept
            )
        elif ids := [key for key in table if type(key) is int]:
            state[name] = Recipe(_TABLE, (Named(None, table), max(ids)))


def _is_added_by_use(hook: object) -> bool:
    """Whether transformers added this inert hook when first asked for a model's hidden states."""
    return getattr(hook, "__module__", None) == "transformers.utils.output_capturing"


def _reduce_handle(handle: Any, session: "Session") -> Any:
    if not session.is_fingerprint:
        return NotImplemented
    table = handle.hooks_dict_ref() or {}
    return Recipe(type(handle), (table.get(handle.id),))
