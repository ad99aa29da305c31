"""Notes in a `Run`'s checkpoint which tensors make up each model, and how it is configured.

With that, `achar convert` can publish a model without Python, and can tell if a weight is missing.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from achar import _libraries
from achar._errors import SaveError
from achar._save.credentials import Screen
from achar._state.baseline import Node

ATTACHMENT = "models"


def attachments(models: Iterable[Node]) -> dict[str, bytes]:
    """Return the attachment for these outermost models, if any of them has parameters."""
    trees = {
        node.name: tree
        for node in models
        if (tree := _libraries.ask("export", "modules_of", node.obj))
    }
    taken = {id(module) for tree in trees.values() for _, module in tree[1:]}
    wholes, parts = {}, {}
    for name, tree in trees.items():
        model = tree[0][1]
        # Another variable may hold the same model, as before it was compiled, or a part of it.
        if id(model) in taken:
            parts[name] = _record(model) | {"is_part": True}
        else:
            wholes[name] = _record(model)
        taken.add(id(model))
        for prefix, inner in _pretrained_within(tree):
            parts[f"{name}.{prefix[:-1]}"] = _record(inner) | {"is_part": True}
    return {ATTACHMENT: json.dumps(wholes | parts, separators=(",", ":")).encode()} if trees else {}


def _pretrained_within(tree: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield the outermost modules that have a configuration, unless the model itself has one."""
    last = None
    for prefix, module in tree:
        if hasattr(type(module), "save_pretrained") and (
            last is None or not prefix.startswith(last)
        ):
            last = prefix
            if prefix:
                yield prefix, module


def _record(model: Any) -> dict[str, Any]:
    try:
        return _describe(model)
    except SaveError as error:
        return {"refusal": str(error)}
    except Exception as error:  # A model that cannot be published can still be trained.
        return {"refusal": f"reading its configuration raised {type(error).__name__}"}


def _describe(model: Any) -> dict[str, Any]:
    state = _libraries.ask("export", "weights_of", model)
    if not hasattr(type(model), "save_pretrained"):
        return {"weights": list(state)}
    hooks = _libraries.of_class(type(model), "publishing")
    if not (described := hooks and hooks[0].describe(model, state)):
        raise SaveError("only its own save_pretrained knows what to write")
    names, files = described
    if any(map(Screen().finds, files.values())):
        raise SaveError("its configuration holds a credential")
    return {"weights": names, "files": files}
