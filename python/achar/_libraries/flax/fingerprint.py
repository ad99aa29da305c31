"""Fingerprints Flax's modules without their serial numbers, and whatever transforms they met."""

from typing import TYPE_CHECKING, Any

from achar._native.walk import Recipe, set_dict
from achar._objects.attributes import instance_dict

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession


def _unnumber(twin: Any, session: "FingerprintSession") -> None:
    """Replace the number with a blank object. Modules that have one number share their weights."""
    blank = session.scratch.get((_unnumber, twin.id), lambda: Recipe(object))
    set_dict(twin, {"id": blank})


def _sort(twin: object, session: "FingerprintSession") -> None:
    """Sort the attributes, as a transform such as `nnx.jit` does to its arguments."""
    set_dict(twin, dict(sorted(instance_dict(twin).items())))


REVISERS = {"FlaxId": _unnumber, "Pytree": _sort}
