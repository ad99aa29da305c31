"""On a Python that achar has not been tested with, proves that code saved by value loads.

Each release changes what a class or a function holds, and a fault would otherwise show only at the
resume. The proof needs a new process, since this one would reuse the classes that it has.
"""

import io
import os
import subprocess
import sys
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

from achar._errors import SaveError
from achar._objects.functions.marshalling import PYTHON
from achar._save.collect import SaveSession, pickle_for_archive

_LOAD = "import achar, sys; achar.load(sys.stdin.buffer, trust=True, device='cpu')"

_proven: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
"""Classes and code objects, by id."""


class _CodeSession(SaveSession):
    """Leaves out the data that code captures, which may be large."""

    def captured(self, values: dict[str, Any], code: CodeType) -> dict[str, Any]:
        kept = {name: value for name, value in values.items() if _is_code(value)}
        return super().captured(kept, code)


def prove(definitions: Sequence[Any], prepare: Callable[..., Any]) -> None:
    """Raise unless a new process can load these. Each is tried once in a process's life."""
    subjects = {id(_subject(each)): each for each in definitions if _is_code(each)}
    new = [each for key, each in subjects.items() if key not in _proven]
    if not new:
        return
    pickled = pickle_for_archive(new, make_session=_CodeSession)._replace(definitions=())
    prepare(pickled).write(archive := io.BytesIO())
    done = subprocess.run(
        [sys.executable, "-P", "-c", _LOAD],
        input=archive.getvalue(),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        capture_output=True,
    )
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
        raise SaveError(
            f"this achar is older than Python {PYTHON}, and could not load the code that it would "
            f"store by value ({lines[-1]}). Upgrade achar, or move the classes and functions to an "
            "importable module."
        )
    _proven.update((id(subject), subject) for subject in map(_subject, new))


def _is_code(value: object) -> bool:
    return issubclass(type(value), type | FunctionType | ModuleType)


def _subject(definition: Any) -> Any:
    return definition.__code__ if type(definition) is FunctionType else definition
