"""Captures and restores torch's global random generators, as JSON data."""

from collections.abc import Iterator
from typing import Any

import torch

from achar._errors import warn
from achar._libraries.torch.internals.tensors import was_started_by_parent

ACCELERATORS: tuple[str, ...] = ("cuda", "xpu")

States = dict[str, list[Any]]
"""The state of each device of a type, and under `TYPE_used` the indexes of those in use."""


def capture() -> States:
    states: States = {"cpu": [_text_of(torch.default_generator)]}
    for name in ACCELERATORS:
        # Asking an unused accelerator for its state would start it up.
        if (backend := getattr(torch, name)).is_initialized():
            states[name] = list(map(_text_of, backend.default_generators))
            states[f"{name}_used"] = _in_use(backend)
    return states


def restore(states: States) -> None:
    for generator, state in _on_accelerators(states):
        generator.set_state(state)
    torch.set_rng_state(_tensor_of(states["cpu"][0]))


def reseed(seed: int, like: States | None) -> None:
    """Start new streams, or continue those of another rank that were seeded like ours."""
    alike = [
        (generator, state)
        for generator, state in _on_accelerators(like or {})
        if generator.clone_state().set_state(state).initial_seed() == generator.initial_seed()
    ]
    torch.manual_seed(seed)
    for generator, state in alike:
        generator.set_state(state)
    if like:
        restore({"cpu": like["cpu"]})


def _on_accelerators(states: States) -> Iterator[tuple[Any, Any]]:
    """Pair this process's generators with saved states. Those of a run that has moved follow it."""
    for name in ACCELERATORS:
        backend, saved = getattr(torch, name), states.get(name)
        if not saved or was_started_by_parent(backend):
            continue
        if count := backend.device_count():
            # Before a device starts, torch holds back an earlier seed, to apply it last.
            backend.init()
        used = states.get(f"{name}_used", list(range(len(saved))))
        moves = moves_between(used, _in_use(backend))
        if lost := [f"{name}:{index}" for index in used if moves.get(index, index) >= count]:
            warn(f"the generators of {', '.join(lost)} are not restored: no such device is here")
        for index, state in enumerate(saved):
            if (place := moves.get(index, index)) < count:
                yield backend.default_generators[place], _tensor_of(state)


def moves_between(then: list[int], now: list[int]) -> dict[int, int]:
    """Swap the devices that a run has left with those that it has taken, if they are as many."""
    left, taken = sorted({*then} - {*now}), sorted({*now} - {*then})
    return dict(zip(left + taken, taken + left, strict=True)) if len(left) == len(taken) else {}


def _in_use(backend: Any) -> list[int]:
    return [index for index in range(backend.device_count()) if backend.memory_reserved(index)]


def _text_of(generator: Any) -> str:
    return bytes(generator.get_state().numpy()).hex()


def _tensor_of(state: str) -> Any:
    return torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8)
