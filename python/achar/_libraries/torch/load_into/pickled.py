"""Lists the `state_dict` of a module in a torch file's inert tree.

The tensor table cannot replace this: it has neither sparse and quantized tensors as single values,
nor a mark on the buffers and attributes that a `state_dict` leaves out.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

from achar._libraries.torch.internals.modules import (
    BUFFERS,
    CHILDREN,
    PARAMETERS,
    TRANSIENT_BUFFERS,
)
from achar._load.inert_tree import saved_attributes

# Modules that share their children can have exponentially many names.
_MOST_MODULES = 1 << 18
_LONGEST_PREFIX = 1024


def is_module(node: Any) -> bool:
    tables = map(saved_attributes(node).get, (PARAMETERS, BUFFERS, CHILDREN))
    return all(isinstance(table, dict) for table in tables)


def state_dict(module: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and node of each parameter and persistent buffer."""
    pending = deque([("", module)])
    for _ in range(_MOST_MODULES):
        if not pending:
            return
        prefix, node = pending.popleft()
        if is_module(node) and len(prefix) < _LONGEST_PREFIX:
            attributes = saved_attributes(node)
            transient = attributes.get(TRANSIENT_BUFFERS)
            for key, tensor in (*attributes[PARAMETERS].items(), *attributes[BUFFERS].items()):
                if type(key) is str and not (type(transient) is set and key in transient):
                    yield prefix + key, tensor
            children = attributes[CHILDREN].items()
            pending += [(f"{prefix}{key}.", child) for key, child in children if type(key) is str]
