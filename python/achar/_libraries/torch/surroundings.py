"""Reads the modes, generators and autograd graphs of torch that bear on a cached call."""

from operator import attrgetter
from typing import Any

import torch

from achar._libraries.torch.internals.tensors import active_modes, precision_getter

TENSOR = torch.Tensor
# `manual_seed` calls the second, under whatever name it was imported.
SEEDERS = ((torch, "set_rng_state"), (torch.cuda, "manual_seed_all"))

_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")
# Public functions under `torch`.
_DEFAULTS = {
    "are_deterministic_algorithms_enabled": False,
    "backends.cuda.flash_sdp_enabled": True,
    "backends.cuda.mem_efficient_sdp_enabled": True,
    "get_default_dtype": torch.float32,
    "is_grad_enabled": True,
    "is_inference_mode_enabled": False,
}
_GETTERS = [
    *((name, attrgetter(name)(torch), usual) for name, usual in _DEFAULTS.items()),
    ("backends.cuda.matmul.fp32_precision", precision_getter("cuda", "matmul"), "none"),
    ("backends.cudnn.conv.fp32_precision", precision_getter("cuda", "conv"), "tf32"),
    ("backends.mkldnn.matmul.fp32_precision", precision_getter("mkldnn", "matmul"), "none"),
]


def modes() -> dict[str, Any]:
    found = {name: value for name, getter, usual in _GETTERS if (value := getter()) != usual}
    for device in filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES):
        found[f"autocast_{device}"] = torch.get_autocast_dtype(device)
    if stack := active_modes():
        found["modes"] = stack
    return found


def formats() -> dict[str, Any]:
    return vars(torch._tensor_str.PRINT_OPTS)


def draws() -> list[bytes]:
    """Return the states of the global generators that have been drawn from.

    A generator as it was seeded is left out, since a call may import torch or start a device.
    """

    def state_of(generator: Any) -> bytes:
        return bytes(generator.get_state().numpy())

    generators = torch.default_generator, *torch.cuda.default_generators
    seeded = (torch.Generator(one.device).manual_seed(one.initial_seed()) for one in generators)
    pairs = zip(map(state_of, generators), map(state_of, seeded), strict=True)
    return [now for now, first in pairs if now != first]


def link_to_autograd(given: list[Any], returned: list[Any]) -> str | None:
    """Say how a call with these tensors is part of an autograd graph, which no file can hold."""
    if any(tensor.grad_fn is not None for tensor in given):
        return "was given part of an autograd graph"
    leaves = set(map(id, given))
    if any(one.grad_fn or (one.requires_grad and id(one) in leaves) for one in returned):
        return "returned part of an autograd graph"
    return None
