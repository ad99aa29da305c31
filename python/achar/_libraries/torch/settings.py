"""Reads and sets torch's process-wide settings that affect bitwise reproducibility."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

import torch

# Public names under `torch`, each a value or a function that gives one.
_SETTINGS = (
    "__version__",
    "get_num_threads",
    "get_default_dtype",
    "get_float32_matmul_precision",
    "are_deterministic_algorithms_enabled",
    "is_deterministic_algorithms_warn_only_enabled",
    "backends.cpu.get_cpu_capability",
    "backends.mkldnn.enabled",
    "backends.mkldnn.deterministic",
    "backends.mkldnn.matmul.fp32_precision",
    "backends.mkldnn.conv.fp32_precision",
    "backends.cudnn.enabled",
    "backends.cudnn.benchmark",
    "backends.cudnn.deterministic",
    "backends.cudnn.allow_tf32",
    "backends.cudnn.conv.fp32_precision",
    "backends.cuda.matmul.allow_tf32",
    "backends.cuda.matmul.fp32_precision",
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    "backends.cuda.flash_sdp_enabled",
    "backends.cuda.mem_efficient_sdp_enabled",
    "backends.cuda.math_sdp_enabled",
    "backends.cuda.cudnn_sdp_enabled",
)
_FIXED = ("__version__", "backends.cpu.get_cpu_capability")
_SETTERS: dict[str, Callable[[Any], object]] = {
    "get_num_threads": torch.set_num_threads,
    "get_default_dtype": torch.set_default_dtype,
    "get_float32_matmul_precision": torch.set_float32_matmul_precision,
    "are_deterministic_algorithms_enabled": lambda mode: torch.use_deterministic_algorithms(
        mode, warn_only=torch.is_deterministic_algorithms_warn_only_enabled()
    ),
    "is_deterministic_algorithms_warn_only_enabled": lambda only: (
        torch.use_deterministic_algorithms(
            torch.are_deterministic_algorithms_enabled(), warn_only=only
        )
    ),
    "flush_denormal": torch.set_flush_denormal,
    "backends.cuda.flash_sdp_enabled": torch.backends.cuda.enable_flash_sdp,
    "backends.cuda.mem_efficient_sdp_enabled": torch.backends.cuda.enable_mem_efficient_sdp,
    "backends.cuda.math_sdp_enabled": torch.backends.cuda.enable_math_sdp,
    "backends.cuda.cudnn_sdp_enabled": torch.backends.cuda.enable_cudnn_sdp,
}


def numeric_settings() -> dict[str, str]:
    return {f"torch.{name}": str(value) for name, value in current().items()}


def restore(saved: dict[str, str]) -> None:
    """Apply the result of `numeric_settings`, except what describes the installation."""
    for name, now in current().items():
        text = saved.get(f"torch.{name}", str(now))
        if name in _FIXED or text == str(now):
            continue
        if isinstance(now, torch.dtype):
            change(name, getattr(torch, text.removeprefix("torch.")))
        else:
            change(name, text == "True" if type(now) is bool else type(now)(text))


def change(name: str, value: Any) -> None:
    """Set a setting unless it has the value already: torch rejects mixing its old and new APIs."""
    if name not in (*_SETTINGS, *_SETTERS) or current().get(name) == value:
        return
    if name in _SETTERS:
        _SETTERS[name](value)
    else:
        *path, attribute = name.split(".")
        setattr(reduce(getattr, path, torch), attribute, value)


def current() -> dict[str, Any]:
    # torch has no getter for this, which is a mode of the processor.
    settings: dict[str, Any] = {"flush_denormal": sys.float_info.min / 2 == 0}
    for name in _SETTINGS:
        # Releases differ in their settings, and an old one raises once its replacement is set.
        with suppress(AttributeError, RuntimeError):
            value: Any = reduce(getattr, name.split("."), torch)
            settings[name] = value() if callable(value) else value
    return settings
