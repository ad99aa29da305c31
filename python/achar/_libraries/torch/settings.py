"""The process-wide settings of torch on which the last bit of a result depends."""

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


def numeric_settings() -> dict[str, str]:
    settings = {}
    for name in _SETTINGS:
        # Releases differ in which they have, and the older ones raise once a newer one is set.
        with suppress(AttributeError, RuntimeError):
            value: Any = reduce(getattr, name.split("."), torch)
            settings[f"torch.{name}"] = str(value() if callable(value) else value)
    return settings
