"""What transformers changes in its collators and models as they are used."""

import os
from typing import Any

from achar._state import kinds
from achar._state.kinds import Key, Parts

CLOSURE_MAKERS = [("transformers.utils.output_capturing", "install_output_capuring_hook")]
"""A model gets hooks when it is first asked for its hidden states."""

_OWNER, _OURS = "_generator_pid", "this process"


class _Collator(kinds.Instance):
    """A seeded one starts its generator again if it finds itself in another process."""

    def parts(self, obj: Any) -> Parts:
        parts = super().parts(obj)
        return {**parts, _OWNER: _OURS} if parts.get(_OWNER) == os.getpid() else parts

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        is_ours = changed.get(_OWNER) == _OURS
        super().assign(obj, keys, {**changed, _OWNER: os.getpid()} if is_ours else changed)


def kind_of_class(cls: type) -> Any:
    return _Collator() if hasattr(cls, "create_rng") else NotImplemented
