"""How torch's objects look in a pickle that is read without running it."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from achar._libraries.torch.internals.modules import (
    BUFFERS,
    CHILDREN,
    PARAMETERS,
    TRANSIENT_BUFFERS,
)
from achar._load.inert_tree import attributes_of
from achar._objects.placeholder import Placeholder

_COMPILED = "torch._dynamo.eval_frame.OptimizedModule"
_TENSOR_MAKERS = ("achar._rebuild.tensor_", "torch._utils._rebuild_", "torch._tensor._rebuild_")
# Modules that share their children can have exponentially many names.
_MOST_MODULES = 1 << 18
_LONGEST_PREFIX = 1024


def is_tensor(maker: str) -> bool:
    """Whether the function of this dotted name returns a tensor."""
    return maker.startswith(_TENSOR_MAKERS) and not maker.endswith("_generator")


def is_module(node: Any) -> bool:
    return _tables_of(node) is not None


def _tables_of(node: Any) -> dict[Any, Any] | None:
    if type(node) is Placeholder and node.name == _COMPILED and node.args:
        return {PARAMETERS: {}, BUFFERS: {}, CHILDREN: {"_orig_mod": node.args[0]}}
    attributes = attributes_of(node)
    tables = map(attributes.get, (PARAMETERS, BUFFERS, CHILDREN))
    return attributes if all(isinstance(table, dict) for table in tables) else None


def state_dict(module: Any) -> Iterator[tuple[str, Any]]:
    """The name and node of each parameter and persistent buffer."""
    pending = deque([("", module)])
    for _ in range(_MOST_MODULES):
        if not pending:
            return
        prefix, node = pending.popleft()
        if (attributes := _tables_of(node)) and len(prefix) < _LONGEST_PREFIX:
            transient = attributes.get(TRANSIENT_BUFFERS)
            for key, tensor in (*attributes[PARAMETERS].items(), *attributes[BUFFERS].items()):
                if type(key) is str and not (type(transient) is set and key in transient):
                    yield prefix + key, tensor
            children = attributes[CHILDREN].items()
            pending += [(f"{prefix}{key}.", child) for key, child in children if type(key) is str]
