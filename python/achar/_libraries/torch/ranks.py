"""The process group of a distributed job."""

import sys
from collections.abc import Callable
from typing import Any


def default_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.group.WORLD
    return None


def open_channel() -> Callable[[list[int]], list[int]] | None:
    """A function that gives the ranks' highest of each number. All ranks have to call this.

    It has a group of its own on the CPU, so that it never waits for an accelerator.
    """
    if default_group() is None:
        return None
    torch = sys.modules["torch"]
    group = torch.distributed.new_group(backend="gloo")

    def highest(numbers: list[int]) -> list[int]:
        # Ranks that have gone different ways must still send messages of one size.
        message = torch.tensor([*numbers, *[0] * (8 - len(numbers))], device="cpu")
        torch.distributed.all_reduce(message, torch.distributed.ReduceOp.MAX, group)
        agreed: list[int] = message.tolist()
        return agreed[: len(numbers)]

    return highest
