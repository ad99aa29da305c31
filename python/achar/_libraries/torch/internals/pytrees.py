"""Wraps torch's private registry of pytree nodes."""

from typing import Any

from torch.utils import _pytree


def describe(cls: type) -> tuple[Any, ...] | None:
    node = _pytree.SUPPORTED_NODES.get(cls)
    if node is None:
        return None
    if cls in _pytree.CONSTANT_NODES:
        return (None,)
    stored = _pytree.SUPPORTED_SERIALIZED_TYPES[cls]
    name = stored.serialized_type_name
    options = {
        "flatten_fn": node.flatten_fn,
        "unflatten_fn": node.unflatten_fn,
        "flatten_with_keys_fn": node.flatten_with_keys_fn,
        "serialized_type_name": None if name == _pytree.NO_SERIALIZED_TYPE_NAME_FOUND else name,
        "to_dumpable_context": stored.to_dumpable_context,
        "from_dumpable_context": stored.from_dumpable_context,
    }
    return (options,)


def enter(cls: type, options: dict[str, Any] | None) -> None:
    if options is None:
        _pytree.register_constant(cls)
    else:
        _pytree.register_pytree_node(cls, **options)
