"""Reduces `torch.Generator`."""

from typing import TYPE_CHECKING, Any

import torch

from achar._native.walk import Global, Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_DEFAULT = Global("achar._rebuild", "tensor_generator_default")
_GENERATOR = Global("achar._rebuild", "tensor_generator")


def reducer_for(cls: type) -> "Reducer | None":
    return _reduce if cls is torch.Generator else None


def _reduce(generator: torch.Generator, session: "Session") -> Any:
    if generator is torch.default_generator:
        return Global("torch", "default_generator")
    backend = getattr(torch, generator.device.type, None)
    if any(generator is each for each in getattr(backend, "default_generators", ())):
        return Recipe(_DEFAULT, (str(generator.device),))
    if session.is_pickle:
        return NotImplemented
    device = generator.device.type if session.is_fingerprint else str(generator.device)
    # As bytes, so that no `device=` can move the state.
    return Recipe(_GENERATOR, (device, generator.get_state().numpy().tobytes()))
