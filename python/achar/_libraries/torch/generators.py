"""Captures and restores torch's global random generators, as JSON data."""

from typing import Any

import torch

from achar._errors import warn

_ACCELERATORS = ("cuda", "xpu")


def capture() -> dict[str, list[str]]:
    states = {"cpu": [bytes(torch.get_rng_state().numpy()).hex()]}
    for name in _ACCELERATORS:
        # Asking an unused accelerator for its state would start it up.
        if (device := getattr(torch, name, None)) and device.is_initialized():
            states[name] = [bytes(state.numpy()).hex() for state in device.get_rng_state_all()]
    return states


def restore(states: dict[str, list[str]]) -> None:
    def tensor(state: str) -> Any:
        return torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8)

    for name in _ACCELERATORS:
        saved = states.get(name, [])
        count = getattr(torch, name).device_count() if saved else 0
        if count < len(saved):
            warn(
                f"the generators of {len(saved)} {name} devices were saved and {count} are here, "
                "so the rest are not restored"
            )
        for index, state in enumerate(saved[:count]):
            getattr(torch, name).set_rng_state(tensor(state), index)
    torch.set_rng_state(tensor(states["cpu"][0]))


def reseed(seed: int, like: dict[str, list[str]] | None) -> None:
    """Start new streams, or on the CPU continue another rank's. Its devices are not ours."""
    torch.manual_seed(seed)
    if like:
        restore({"cpu": like["cpu"]})
