"""Saves by name the objects through which a library serves the whole process.

A service is an instance that its own installed package holds at the top level, and that leads to
something of the process: a stream, a thread, a socket. A copy would write to no one. Any other
such instance, as of settings, may have been changed by the script, and is copied.
"""

import gc
import io
import random
import re
import sys
from functools import partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from achar._libraries import LIBRARIES
from achar._native.walk import Global
from achar._objects import Reducer
from achar._objects.attributes import instance_dict
from achar._objects.classes import introspect
from achar._objects.functions import importability

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_SETTINGS = re.compile(r"conf|setting|option|param|pref|flag|default", re.IGNORECASE)
# Many objects have a lock, so one counts only in a class with such a name.
_SERVING = re.compile(r"(registry|manager|logger|provider|tracer|hub|bus)$", re.IGNORECASE)
_LOCKS = {"_thread.lock", "_thread.RLock"}
_RESOURCES = {
    *("threading.Thread", "_socket.socket", "logging.Handler", "subprocess.Popen"),
    *("concurrent.futures._base.Executor", "multiprocessing.pool.Pool"),
}
_NOT_FOLLOWED = (type, ModuleType, FunctionType, BuiltinFunctionType)
_MOST_PARTS = 2000


def reducer_for(cls: type) -> Reducer | None:
    if cls is random.Random:
        return _reduce_generator
    home = str(cls.__module__)
    top = home.partition(".")[0]
    # The search takes time, and a library with a package of ours names its services there.
    if top in sys.stdlib_module_names or top in LIBRARIES or home in importability.SCRIPT_NAMES:
        return None
    if issubclass(cls, type) or not introspect.is_heap_type(cls):
        return None
    names: dict[int, tuple[object, Global]] = {}
    while home:  # The outermost package has the public name.
        attributes = instance_dict(sys.modules.get(home))
        if id(cls) in map(id, map(type, list(attributes.values()))) and importability.is_installed(
            home
        ):
            held = (item for item in reversed(list(attributes.items())) if type(item[1]) is cls)
            names |= {id(value): (value, Global(home, name)) for name, value in held}
        home = home.rpartition(".")[0]
    return partial(_reduce, names) if names else None


def _reduce_generator(generator: random.Random, session: "Session") -> Any:
    return Global("random", "_inst") if generator is random.seed.__self__ else NotImplemented  # type: ignore[attr-defined]


def _reduce(names: dict[int, tuple[object, Global]], obj: object, session: "Session") -> Any:
    _, name = names.get(id(obj), (None, None))
    if name is None or not importability.goes_by_name(name.module, session):
        return NotImplemented
    is_settings = _SETTINGS.search(f"{name.qualname} {type(obj).__name__}")
    return name if not is_settings and _serves(obj) else NotImplemented


def _serves(obj: object) -> bool:
    wanted = _RESOURCES | _LOCKS if _SERVING.search(type(obj).__name__) else _RESOURCES
    parts, seen, serves = [obj], {id(obj)}, False
    for part in parts:
        cls = type(part)
        names = [f"{base.__module__}.{base.__name__}" for base in cls.__mro__]
        if hasattr(cls, "__dlpack__"):  # What holds arrays is someone's work.
            return False
        is_stream = issubclass(cls, io.IOBase) and not issubclass(cls, io.StringIO | io.BytesIO)
        if is_stream or not wanted.isdisjoint(names):
            serves = True
        # Almost anything may hold a logger, which leads to all the handlers of the process.
        elif not issubclass(cls, _NOT_FOLLOWED) and "logging.Logger" not in names:
            new = [each for each in gc.get_referents(part) if id(each) not in seen]
            seen.update(map(id, new))
            parts += new[: _MOST_PARTS - len(parts)]
    return serves
