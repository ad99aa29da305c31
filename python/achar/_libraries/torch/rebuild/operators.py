"""Rebuilds operators that `torch.library.custom_op` defined."""

from typing import Any

import torch


def operator_custom(name: str, function: Any, keywords: dict[str, Any]) -> Any:
    """Define an operator with no kernels yet. Its tags are given by name."""
    if "tags" in keywords:
        keywords = {**keywords, "tags": [getattr(torch.Tag, tag) for tag in keywords["tags"]]}
    return torch.library.custom_op(name, function, **keywords)


def operator_register(operator: Any, calls: list[tuple[str, Any, dict[str, Any]]]) -> None:
    for method, arguments, keywords in calls:
        getattr(operator, method)(*arguments, **keywords)
