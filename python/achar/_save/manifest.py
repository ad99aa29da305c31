"""Builds the manifest keys that describe a save: the user's metadata, versions and the rank."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from achar import __version__, _libraries
from achar._errors import SaveError
from achar._io import ranks
from achar._objects.classes import initializers
from achar._objects.functions import authorship
from achar._objects.functions.importability import SCRIPT_NAMES

_DEEPEST_METADATA = 200


def describe_save(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    rank, world_size = ranks.rank_and_size()
    return {
        "metadata": checked_metadata(metadata),
        "versions": _versions(),
        "rank": rank,
        "world_size": world_size,
    }


def describe_code(definitions: list[Any]) -> dict[str, Any]:
    """Return the keys by which a load notices edits that the pickle cannot show."""
    classes = [each for each in definitions if issubclass(type(each), type)]
    own = [cls for cls in classes if initializers.is_users(cls) and "<" not in cls.__qualname__]
    keys: dict[str, Any] = {}
    if own:
        attributes = {initializers.name_of(cls): initializers.attributes_set_by(cls) for cls in own}
        keys[initializers.MANIFEST_KEY] = attributes
    is_scripts = (getattr(each, "__module__", None) in SCRIPT_NAMES for each in definitions)
    if any(is_scripts) and authorship.script_file():
        defined = authorship.outline().classes
        names = [cls.__qualname__ for cls in own if cls.__module__ in SCRIPT_NAMES]
        names = [name for name in names if name.rpartition(".")[2] in defined]
        keys[authorship.MANIFEST_KEY] = {**authorship.describe(), "classes": names}
    return keys


def encode(keys: Mapping[str, Any]) -> bytes:
    # Metadata has been checked, but a name in a script may still hold a lone surrogate.
    text = json.dumps(keys, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="replace")


def _versions() -> dict[str, str]:
    versions = {"achar": __version__, "python": "{}.{}.{}".format(*sys.version_info)}
    for library in _libraries.offering("arrays"):
        if version := getattr(sys.modules.get(library), "__version__", None):
            versions[library] = str(version)
    return versions


def checked_metadata(metadata: Mapping[str, Any] | None) -> Any:
    """Return a copy as JSON data. A tuple becomes a list, and what JSON cannot hold raises."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata= takes a mapping, not {type(metadata).__name__}")
    return _as_json(metadata, "metadata", 0)


def _as_json(value: Any, path: str, depth: int) -> Any:
    if depth > _DEEPEST_METADATA:
        raise _refusal("metadata", f"it holds itself, or nests over {_DEEPEST_METADATA} deep")
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise _refusal(path, f"the key {key!r} is not a string")
        return {
            _as_json(key, path, depth): _as_json(item, f"{path}[{key!r}]", depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_as_json(item, f"{path}[{i}]", depth + 1) for i, item in enumerate(value)]
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()  # a NumPy scalar, or a loss that is still a tensor
    if not isinstance(value, str | int | float | None):
        raise _refusal(path, f"JSON has no {type(value).__name__}")
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        raise _refusal(path, f"JSON has no {value!r}") from None
    return value


def _refusal(path: str, reason: str) -> SaveError:
    error = SaveError(f"{reason}. Metadata is JSON; put anything else in the saved object.")
    error.path = path
    return error
