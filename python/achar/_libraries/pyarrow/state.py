"""Treats Arrow data as constant: it is immutable, and often a mapped file too large to hash."""

from typing import Any

from achar._state import kinds
from achar._state.baseline import MOST_READ_ONLY_BYTES
from achar._state.kinds import CONTENTS, Parts


class _Data(kinds.Constant):
    def parts(self, obj: Any) -> Parts:
        is_large = obj.get_total_buffer_size() > MOST_READ_ONLY_BYTES
        return {CONTENTS: len(obj) if is_large else obj}


def kind_of_class(cls: type) -> Any:
    return _Data() if hasattr(cls, "get_total_buffer_size") else kinds.LEFT_ALONE
