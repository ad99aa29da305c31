"""Wraps torch's private names for `torch.ops` and `torch.library.custom_op`."""

from typing import Any

import torch

from achar._errors import SaveError
from achar._libraries.torch.internals import inherits, relies_on_internals
from achar._objects.functions.wrapping import closure_of

_OPERATOR_CLASSES = ("_Ops", "_OpNamespace", "OpOverloadPacket", "OperatorBase")


def is_operator(cls: type) -> bool:
    """Whether instances are reached from `torch.ops`."""
    return inherits(cls, "torch._ops", *_OPERATOR_CLASSES)


def is_custom(cls: type) -> bool:
    return inherits(cls, "torch._library", "CustomOpDef")


@relies_on_internals(SaveError, "name an operator")
def path_of(operator: Any) -> str:
    """Return the operator's dotted path from `torch`, such as `ops.aten.add`."""
    if operator is torch.ops:
        return "ops"
    if isinstance(operator, torch._ops._OpNamespace):
        return f"ops.{operator.name}"
    if isinstance(operator, torch._ops.HigherOrderOperator):
        return f"ops.higher_order.{operator.name()}"
    return f"ops.{operator}"


@relies_on_internals(SaveError, "save a custom operator")
def function_of(custom: Any) -> Any:
    return custom._init_fn


@relies_on_internals(SaveError, "save a custom operator")
def definition_of(custom: Any) -> tuple[str, dict[str, Any]]:
    """Return the operator's name, and the keywords to pass to `custom_op`."""
    arguments = custom._opoverload._schema.arguments
    keywords = {
        "schema": custom._schema,
        "mutates_args": [a.name for a in arguments if a.alias_info and a.alias_info.is_write],
        "device_types": [],
    }
    tags = [tag.name for tag in getattr(custom, "_tags", None) or ()]
    return custom._qualname, keywords | ({"tags": tags} if tags else {})


@relies_on_internals(SaveError, "save a custom operator")
def registrations_of(custom: Any) -> list[tuple[str, tuple[Any, ...], dict[str, Any]]]:
    """Return the `register_*` calls that recreate its kernels and rules: (name, args, kwargs)."""
    calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = [
        ("register_kernel", (device, closure_of(kernel.__wrapped__)["fn"]), {})
        for device, kernel in custom._backend_fns.items()
    ]
    if custom._abstract_fn:
        calls.append(("register_fake", (custom._abstract_fn,), {}))
    if custom._backward_fn:
        context = {"setup_context": custom._setup_context_fn}
        calls.append(("register_autograd", (custom._backward_fn,), context))
    if custom._vmap_fn:
        calls.append(("register_vmap", (custom._vmap_fn,), {}))
    calls += [("register_torch_dispatch", rule, {}) for rule in custom._torch_dispatch_fns.items()]
    return calls + [("register_autocast", cast, {}) for cast in _autocasts(custom).items()]


def _autocasts(custom: Any) -> dict[str, torch.dtype]:
    dtypes = getattr(custom, "_autocast_dtype", None) or {
        device: getattr(custom, f"_autocast_{device}_dtype", None) for device in ("cpu", "cuda")
    }
    return {device: dtype for device, dtype in dtypes.items() if dtype is not None}
