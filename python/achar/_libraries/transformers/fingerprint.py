"""Fingerprints a transformers tokenizer without the state that calling it changes."""

from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._native.walk import Named, Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_SET_BY_USE = ("deprecation_warnings", "_in_target_context_manager")
# The backend's JSON begins with its truncation and padding, which each call sets afresh.
_FIRST_LASTING_KEY = '"added_tokens":'


def reducer_for(cls: type) -> "Reducer | None":
    is_tokenizer = any(base.__name__ == "PreTrainedTokenizerBase" for base in cls.__mro__)
    return _reduce_tokenizer if is_tokenizer else None


def _reduce_tokenizer(tokenizer: Any, session: "Session") -> Any:
    make, arguments, state, *rest = tokenizer.__reduce_ex__(5)
    if type(state) is not dict:
        return NotImplemented
    state = {name: value for name, value in state.items() if name not in _SET_BY_USE}
    backend: Any = state.get("_tokenizer")
    if hasattr(backend, "to_str"):
        text = backend.to_str()
        lasting = text[max(text.find(_FIRST_LASTING_KEY), 0) :]
        state["_tokenizer"] = Recipe(type(backend), (Named(None, lasting),))
        if sampling := _libraries.hook("tokenizers", "reducers").settings_of(backend.model):
            state["_tokenizer"] = state["_tokenizer"], sampling
    return Recipe(make, arguments, state, *rest)
