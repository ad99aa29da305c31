"""Saves a pydantic model or dataclass as its fields. Its validators are compiled again at load."""

import copy
import re
import sys
from typing import TYPE_CHECKING, Any

from achar._objects.attributes import instance_dict, slots_of
from achar._objects.classes import introspect

if TYPE_CHECKING:
    from achar._objects.classes.blueprint import Blueprint

_COMPILED = (
    "__pydantic_complete__",
    "__pydantic_core_schema__",
    "__pydantic_serializer__",
    "__pydantic_validator__",
    "__signature__",
)


def describe(cls: Any, blueprint: "Blueprint") -> None:
    attributes = blueprint.attributes
    blueprint.drop(*_COMPILED)
    if "__pydantic_setattr_handlers__" in attributes:
        attributes["__pydantic_setattr_handlers__"] = {}
    if "__pydantic_parent_namespace__" in attributes:
        attributes["__pydantic_parent_namespace__"] = _unresolved_names(cls)
    attributes["__pydantic_decorators__"] = _without_addresses(cls.__pydantic_decorators__)
    blueprint.generated["pydantic"] = ()
    for name, field in attributes.get("__pydantic_fields__", {}).items():
        constraints = [(type(rule), instance_dict(rule), slots_of(rule)) for rule in field.metadata]
        blueprint.fields[name] = field.default, field.default_factory, field.alias, constraints
    blueprint.fields["model_config"] = attributes.get("model_config")


def _unresolved_names(cls: Any) -> dict[str, Any] | None:
    """Return the module globals that the class's unresolved annotations refer to."""
    fields = getattr(cls, "__pydantic_fields__", {}).values()
    awaited = " ".join(repr(f.annotation) for f in fields if not getattr(f, "_complete", True))
    scope = instance_dict(sys.modules.get(cls.__module__))
    return {name: scope[name] for name in re.findall(r"\w+", awaited) if name in scope} or None


def _without_addresses(decorators: Any) -> Any:
    """Copy the table of validators, removing the memory addresses from its class references."""
    import dataclasses

    result = copy.copy(decorators)
    for field in dataclasses.fields(decorators):
        entries = {name: copy.copy(entry) for name, entry in getattr(result, field.name).items()}
        for entry in entries.values():
            entry.cls_ref = re.sub(r":\d+", "", entry.cls_ref).replace("__mp_main__", "__main__")
        setattr(result, field.name, entries)
    return result


def generate(cls: type) -> None:
    """Make the class compile itself at first use, when everything that it refers to has loaded."""
    from pydantic._internal import _mock_val_ser

    introspect.assign(cls, "__pydantic_complete__", False)
    if "__is_pydantic_dataclass__" in introspect.namespace_of(cls):
        _mock_val_ser.set_dataclass_mocks(cls)
    else:
        _mock_val_ser.set_model_mocks(cls)
