"""Reading tensors' data out of an accelerator's memory."""

from collections.abc import Callable
from typing import Any

from achar._errors import SaveError


def reader_for(device: str) -> Callable[[int, int], Any]:
    raise SaveError(f"cannot read the memory of {device}")
