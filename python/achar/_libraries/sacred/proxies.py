"""Saves a captured function as the running experiment's, since a copy would repeat its seeds."""

from typing import TYPE_CHECKING

from achar._fingerprint.session import FingerprintSession
from achar._libraries.sacred import fingerprint, running
from achar._native.walk import Global, Named, Recipe

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_FUNCTION = Global("achar._rebuild", "sacred_function")


def reference_to(proxy: object, copy: Recipe, session: "Session") -> Recipe | None:
    if isinstance(session, FingerprintSession) and not session.is_stored:
        return fingerprint.of_captured(proxy)
    if not session.is_archive:
        return None
    functions = session.scratch.get(reference_to, running.captured_functions).items()
    name = next((name for name, function in functions if function is proxy), None)
    return None if name is None else Recipe(_FUNCTION, (name, Named(None, copy)))
