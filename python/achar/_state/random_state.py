"""The process-wide random number generators."""

import random
import sys
import warnings
from importlib.util import find_spec
from typing import Any

from achar import _ranks, _rebuild
from achar._errors import LoadError

_ACCELERATORS = ("cuda", "xpu")


class RandomState:
    """The global generators of `random`, NumPy and torch, as they are now."""

    __module__ = "achar"

    def __init__(self) -> None:
        self._data = capture()

    def restore(self) -> None:
        """Puts the generators back. On another rank it raises, as ranks would then draw alike."""
        restore(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild.random_state, (self._data,)

    def __eq__(self, other: object) -> bool:
        return self._data == other._data if isinstance(other, RandomState) else NotImplemented

    def __repr__(self) -> str:
        return "<achar.RandomState>"


def capture() -> dict[str, Any]:
    """The generators as JSON data: with no arrays in it, `device=` has nothing to move."""
    import numpy as np

    version, words, gaussian = random.getstate()
    data = {
        "rank": _ranks.rank_and_size()[0],
        "python": [version, list(words), gaussian],
        "numpy": _with_lists(np.random.get_state(legacy=False)),
    }
    if torch := sys.modules.get("torch"):
        data["torch"] = {"cpu": [bytes(torch.get_rng_state().numpy()).hex()]}
        for name in _ACCELERATORS:
            # Asking an unused accelerator for its state would start it up.
            if (device := getattr(torch, name, None)) and device.is_initialized():
                data["torch"][name] = [bytes(s.numpy()).hex() for s in device.get_rng_state_all()]
    return data


def restore(data: dict[str, Any]) -> None:
    if data["rank"] != (rank := _ranks.rank_and_size()[0]):
        raise LoadError(
            f"this RandomState is rank {data['rank']}'s, and would make rank {rank} draw "
            "the same numbers. Save one for each rank, as Checkpoints(per_rank=True) does."
        )
    if "torch" in data and find_spec("torch"):
        _restore_torch(data["torch"])
    _restore_numpy(data["numpy"])
    version, words, gaussian = data["python"]
    random.setstate((version, tuple(words), gaussian))


def _with_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _with_lists(value) for key, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def _restore_numpy(state: dict[str, Any]) -> None:
    import numpy as np

    name = state["bit_generator"]
    if name != type(np.random.get_bit_generator()).__name__:
        kind = vars(np.random).get(name)
        if not (isinstance(kind, type) and issubclass(kind, np.random.BitGenerator)):
            raise LoadError(f"pass a {name} to numpy.random.set_bit_generator before restoring")
        np.random.set_bit_generator(kind())
    # NumPy takes the state without checking the position, and later reads from there.
    if name == "MT19937" and not 0 <= state["state"]["pos"] <= len(state["state"]["key"]) <= 624:
        raise LoadError("the saved state of NumPy's generator points outside its own words")
    if name == "Philox" and state["buffer_pos"] < 0:
        raise LoadError("the saved state of NumPy's generator points outside its own words")
    np.random.set_state(state)


def _restore_torch(states: dict[str, list[str]]) -> None:
    import torch

    def tensor(state: str) -> Any:
        return torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8)

    for name in _ACCELERATORS:
        saved = states.get(name, [])
        count = getattr(torch, name).device_count() if saved else 0
        if count < len(saved):
            warnings.warn(
                f"the generators of {len(saved)} {name} devices were saved and {count} are here, "
                "so the rest are not restored",
                stacklevel=4,
            )
        for index, state in enumerate(saved[:count]):
            getattr(torch, name).set_rng_state(tensor(state), index)
    torch.set_rng_state(tensor(states["cpu"][0]))
