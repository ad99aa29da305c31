"""Joins the code in a session to the variables of the notebook or script that loads it."""

from collections.abc import Collection
from typing import Any

from achar._objects import load_context
from achar._objects.classes import edit_check, introspect
from achar._objects.functions.importability import SCRIPT_NAMES, look_up
from achar._objects.placeholder import would_spoil


class Notebook:
    """The globals that one `load_session` binds. `names` are those asked for; `None` is all."""

    def __init__(self, namespace: dict[str, Any], names: Collection[str] | None) -> None:
        self.namespace, self.names = namespace, names
        self._before = dict(namespace)
        self.bound: dict[str, Any] = {}

    def join(self, context: load_context.LoadContext) -> None:
        """Make the load's code use these globals, and the classes that they have already."""
        context.scratch.get(Notebook, lambda: self)
        context.own_class, context.refills_classes = self._class_like, self.names is None
        if context.code == "auto":  # A definition is a variable, which the load replaces.
            context.code = "saved"

    def wants(self, name: str) -> bool:
        """Whether to bind this variable. One that was not asked for never replaces another."""
        return self.names is None or name in self.names or name not in self._before

    def bind(self, name: str, value: Any) -> None:
        """Bind a variable, unless a placeholder would take the place of a real value."""
        if would_spoil(self._before, name, value):
            self.unbind(name)
        elif self.wants(name):
            self.namespace[name] = self.bound[name] = value

    def unbind(self, name: str) -> None:
        self.bound.pop(name, None)
        if name in self._before:
            self.namespace[name] = self._before[name]
        else:
            self.namespace.pop(name, None)

    def _class_like(self, qualname: str, summary: dict[str, Any] | None) -> type | None:
        """Return the class that the notebook had defined under this name, if it is not edited."""
        first, _, rest = qualname.partition(".")
        cls: Any = look_up(self._before.get(first), rest) if rest else self._before.get(first)
        if summary is None or not issubclass(type(cls), type):
            return None
        is_own = cls.__qualname__ == qualname and introspect.module_of(cls) in SCRIPT_NAMES
        return cls if is_own and not edit_check.find_edit(summary, cls) else None


def _loading() -> Notebook | None:
    return load_context.current().scratch.get(Notebook, lambda: None)


def session_globals() -> dict[str, Any]:
    """Return the notebook's globals. Under `load`, the session's functions share a copy."""
    notebook = _loading()
    return notebook.namespace if notebook else {"__name__": "__main__"}


def session_variable(name: str, value: Any) -> Any:
    """Bind a global that a function names, at once, since the load may call that function."""
    if (notebook := _loading()) is None:
        return value
    notebook.bind(name, value)
    return notebook.namespace[name]
