"""Saves patsy's objects, which refuse pickle. A factor holds just the variables that it names."""

from typing import TYPE_CHECKING

from achar._objects.stdlib.fresh import plainly

if TYPE_CHECKING:
    from achar._objects import Reducer


def reducer_for(cls: type) -> "Reducer | None":
    refuses = str(getattr(cls.__getstate__, "__module__", "")).startswith("patsy.")
    return (lambda obj, session: plainly(obj)) if refuses else None
