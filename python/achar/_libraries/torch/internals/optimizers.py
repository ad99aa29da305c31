"""Wraps torch's private names for optimizers, and the `step` wrapper that schedulers install."""

import weakref
from functools import wraps
from typing import Any

from torch.optim import Optimizer

# Attributes that appear once an optimizer is used. Fingerprints leave them out.
SET_BY_USE = ("_opt_called", "_warned_capturable_if_run_uncaptured", "_zero_grad_profile_name")
HOOK_TABLES = tuple(
    f"_optimizer_{event}_{time}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for time in ("pre", "post")
)


def is_watched(optimizer: Optimizer) -> bool:
    """Whether `step` is the wrapper that a scheduler installs to check the order of calls."""
    code = getattr(vars(optimizer).get("step"), "__code__", None)
    return code is not None and code.co_qualname.startswith(
        ("LRScheduler.__init__.", "watch_steps.")
    )


def watch_steps(optimizer: Optimizer) -> None:
    reference = weakref.ref(optimizer)

    @wraps(type(optimizer).step)
    def step(*args: Any, **kwargs: Any) -> Any:
        watched: Any = reference()
        watched._opt_called = True
        return type(watched).step(watched, *args, **kwargs)

    step._wrapped_by_lr_sched = True  # type: ignore[attr-defined]
    optimizer.step = step
