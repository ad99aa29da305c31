"""Leaves out of a fingerprint the parts of a scikit-learn model that change when it is used."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> "Reducer | None":
    if hasattr(cls, "reset_n_calls"):
        return _reduce_search_tree
    return _reduce_vectorizer if hasattr(cls, "get_stop_words") else None


def _reduce_search_tree(tree: Any, session: "Session") -> Any:
    """Drop the query counters of a `KDTree` or a `BallTree`."""
    if not session.is_fingerprint:
        return NotImplemented
    make, arguments, state = tree.__reduce__()
    counters = (*tree.get_tree_stats(), tree.get_n_calls())
    for start in range(len(state)):
        run = state[start : start + len(counters)]
        if all(type(item) is int for item in run) and run == counters:
            return make, arguments, state[:start] + state[start + len(counters) :]
    return NotImplemented


def _reduce_vectorizer(vectorizer: Any, session: "Session") -> Any:
    """Drop the `id()` of the stop words, which a text vectorizer caches."""
    if not session.is_fingerprint:
        return NotImplemented
    make, arguments, state, *rest = vectorizer.__reduce_ex__(5)
    if isinstance(state, dict):
        state = {name: value for name, value in state.items() if name != "_stop_words_id"}
    return make, arguments, state, *rest
