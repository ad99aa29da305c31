"""Joins the instances that shared a `__dict__` with each other, or with a holder of that dict."""

from functools import partial
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Recipe, set_dict
from achar._objects import load_context
from achar._objects.attributes import instance_dict
from achar._objects.classes import introspect

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

Group = tuple[tuple[Any, ...], dict[str, Any] | None, str | None]
"""Instances, their dict if the stream holds it too, and the class attribute that it was."""

_SHARE = Global("achar._rebuild", "std_share_dicts")


def rejoining(shared: list[tuple[Any, dict[str, Any], bool]], session: "Session") -> Recipe | None:
    """Return the call that restores the sharing that the walk found, if there was any."""
    owners: dict[int, list[Any]] = {}
    for obj, attributes, _ in shared:
        owners.setdefault(id(attributes), []).append(obj)
    held = {id(attributes): attributes for _, attributes, is_held in shared if is_held}
    groups: list[Group] = []
    for key, objects in owners.items():
        name = _name_in_class(objects[0]) if session.is_checkpoint else None
        if name or key in held or len(objects) > 1:
            groups.append((tuple(objects), held.get(key), name))
    return Recipe(_SHARE, (tuple(groups),)) if groups else None


def _name_in_class(obj: object) -> str | None:
    attributes = instance_dict(obj)
    members = (item for cls in type(obj).__mro__ for item in introspect.namespace_of(cls).items())
    return next((name for name, value in members if value is attributes), None)


def std_share_dicts(groups: tuple[Group, ...]) -> None:
    """Give each group one dict. Only a resume makes that the class's own, which it then updates."""
    context = load_context.current()
    for objects, held, name in groups:
        first = instance_dict(objects[0])
        # The class's `__new__` or `__setstate__` may have joined them in its own way.
        if not _name_in_class(objects[0]):
            _share(objects, first if held is None else held)
        if name and context.on_resume is not None and context.trusts_code:
            context.on_resume.append(partial(_share_with_class, objects, name))


def _share_with_class(objects: tuple[Any, ...], name: str) -> None:
    if type(own := introspect.inherited(type(objects[0]), name)) is dict:
        _share(objects, own)


def _share(objects: tuple[Any, ...], attributes: dict[str, Any]) -> None:
    for obj in objects:
        attributes.update(instance_dict(obj))
        set_dict(obj, attributes)
