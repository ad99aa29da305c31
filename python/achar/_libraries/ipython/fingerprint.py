"""Fingerprints IPython's shell, which a function with a magic calls, by the user's own magics."""

from typing import TYPE_CHECKING, Any

from IPython.core.interactiveshell import InteractiveShell

from achar._native.walk import Global, Named, Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_SHELL = Global("IPython", "get_ipython")


def reducer_for(cls: type) -> "Reducer | None":
    return _reduce if issubclass(cls, InteractiveShell) else None


def _reduce(shell: Any, session: "Session") -> Recipe:
    own = {
        f"{prefix}{name}": getattr(magic, "__func__", magic)
        for kind, prefix in (("line", "%"), ("cell", "%%"))
        for name, magic in sorted(shell.magics_manager.magics[kind].items())
        if session.copies(str(getattr(magic, "__module__", "IPython")))
    }
    return Recipe(_SHELL, (), Named(None, own))
