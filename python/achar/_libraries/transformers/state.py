"""Handles the state that transformers changes in its collators and models as they are used."""

import os
from typing import Any

from achar._fingerprint.cached_properties import twin_of
from achar._libraries.transformers.fingerprint import drop_last_call
from achar._state import kinds
from achar._state.kinds import Key, Parts

CLOSURE_MAKERS = [("transformers.utils.output_capturing", "install_output_capuring_hook")]
"""The function that creates a model's hooks when its hidden states are first requested."""

_OWNER, _OURS = "_generator_pid", "this process"


class _Collator(kinds.Instance):
    """A data collator. A seeded one resets its generator if its process id has changed."""

    def parts(self, obj: Any) -> Parts:
        parts = super().parts(obj)
        return {**parts, _OWNER: _OURS} if parts.get(_OWNER) == os.getpid() else parts

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        is_ours = changed.get(_OWNER) == _OURS
        super().assign(obj, keys, {**changed, _OWNER: os.getpid()} if is_ours else changed)


def digester_for(cls: type) -> Any:
    is_tokenizer = any(base.__name__ == "PreTrainedTokenizerBase" for base in cls.__mro__)
    return _reduce_tokenizer if is_tokenizer else None


def _reduce_tokenizer(tokenizer: Any, session: Any) -> Any:
    drop_last_call(twin := twin_of(tokenizer), session)
    return twin.__reduce_ex__(5)


def kind_of_class(cls: type) -> Any:
    return _Collator() if hasattr(cls, "create_rng") else NotImplemented
