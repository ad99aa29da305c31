"""Creates an empty class without running its metaclass or its bases' `__init_subclass__`."""

from typing import Any

from achar._objects.classes import introspect


class _Interruption:
    """Stops `type.__new__` after it creates the class, just before it calls `__init_subclass__`."""

    cls: type | None = None

    def __set_name__(self, cls: type, name: str) -> None:
        self.cls = cls
        raise StopIteration


def begin(
    metaclass: type, name: str, bases: tuple[type, ...], module: str, slots: tuple[str, ...] | None
) -> type:
    namespace: dict[str, Any] = {"__module__": module}
    if slots is not None:
        namespace["__slots__"] = slots
    interruption = _Interruption()
    if any(map(has_subclass_hook, bases)):
        namespace["__achar__"] = interruption
    try:
        cls = introspect.native(metaclass, "__new__")(metaclass, name, bases, namespace)
    except (StopIteration, RuntimeError):  # Python 3.11 turns the first into the second.
        if (cls := interruption.cls) is None:
            raise
        introspect.discard(cls, "__achar__")
    introspect.native(metaclass, "__init__")(cls, name, bases, namespace)
    return cls


def has_subclass_hook(base: type) -> bool:
    return introspect.inherited(base, "__init_subclass__") is not vars(object)["__init_subclass__"]
