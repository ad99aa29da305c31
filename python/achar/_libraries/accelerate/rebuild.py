"""Rebuilds accelerate's states, whose rank and device are those of the loading process."""

from typing import Any

from achar._errors import LoadError
from achar._objects import load_context

# What a resumed run has to share with the saved one to compute the same.
_DECISIVE = ("num_processes", "_mixed_precision")


def accelerate_state(state: Any, saved: dict[str, Any]) -> None:
    """Fill a blank state. After a resume, `std_share_dicts` makes it the process's singleton."""
    from accelerate.state import AcceleratorState, PartialState

    own = vars(state)
    own.update(saved)
    if saved and load_context.current().on_resume is not None:
        # This starts the process group, which a DDP model later in the stream needs.
        here = {**vars(PartialState(cpu=saved["_cpu"])), **AcceleratorState._shared_state}
        for name in _DECISIVE if isinstance(state, AcceleratorState) else ():
            if name in saved and here.get(name, saved[name]) != saved[name]:
                raise LoadError(
                    f"the saved Accelerator has {name.lstrip('_')}={saved[name]!r}, and this "
                    f"process has {here[name]!r}. Launch it as before, or take the weights alone "
                    "with achar.load_into."
                )
    own.update(PartialState._shared_state)
