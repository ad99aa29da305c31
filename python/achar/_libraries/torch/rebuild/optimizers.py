"""Optimizers."""

from typing import Any

from torch.optim import Optimizer

from achar._errors import LoadError
from achar._torch import optimizers as internals

__all__ = ["optimizer_scheduled"]
# It calls only what BUILD would, on an instance of a class that is trusted already.
UNTRUSTED = frozenset(__all__)


def optimizer_scheduled(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """Fills a blank optimizer that a scheduler drives."""
    if not isinstance(optimizer, Optimizer) or vars(optimizer):
        raise LoadError("only a blank optimizer can be filled")
    optimizer.__setstate__(state)
    internals.watch_steps(optimizer)
