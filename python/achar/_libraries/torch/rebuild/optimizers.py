"""Rebuilds optimizers."""

from typing import Any

from torch.optim import Optimizer

from achar._errors import LoadError
from achar._libraries.torch.internals import optimizers as internals


def optimizer_scheduled(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """Fill a blank optimizer, and wrap its `step` as its scheduler had done."""
    if not isinstance(optimizer, Optimizer) or vars(optimizer):
        raise LoadError("only a blank optimizer can be filled")
    optimizer.__setstate__(state)
    internals.watch_steps(optimizer)
