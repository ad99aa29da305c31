"""The process group of a distributed job."""

import sys
from typing import Any


def default_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.group.WORLD
    return None
