"""Defines the walk session for fingerprints, with the rules that differ from a save's."""

import sys
from collections.abc import Callable, Iterable
from importlib.machinery import EXTENSION_SUFFIXES
from types import FunctionType, ModuleType
from typing import Any

from achar import _libraries, _objects
from achar._errors import SaveError
from achar._fingerprint import code, libraries, values
from achar._native.walk import Global, Named, Recipe
from achar._objects import Reducer
from achar._objects.attributes import definer, instance_dict, slots_of
from achar._objects.walk.session import Session

HOOK = "__achar_fingerprint__"
ADVICE = (
    f"Give the class that holds it a method {HOOK}, which returns what identifies an instance, "
    "or teach achar its type with achar.register."
)

_IDENTIFIED = Global("", "identified")
_SINGLETON = Global("", "singleton")


class FingerprintSession(Session):
    """A session that takes the user's own code by value, and libraries' code by name."""

    is_archive, is_fingerprint = False, True

    def __init__(self, shows_values: bool, **options: Any) -> None:
        super().__init__(**options)
        self.shows_values = shows_values
        """Whether dates and the like include their `repr`, for `why_different`."""
        self.has_imported = False
        """Whether the walk has imported a module of the user's."""
        self.functions: list[FunctionType] = []
        """The user's functions that the walk has met."""
        self._libraries: dict[str, str | None] = {}

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        if (owner := definer(cls, HOOK)) and vars(owner)[HOOK] is not None:
            return (_ask_hook,)
        general = super().reducers_for(cls)
        if issubclass(cls, set | frozenset) and definer(cls, "__reduce__") in (set, frozenset):
            general = *general, _reduce_set_subclass
        reducers: tuple[Any, ...] = general
        if cls is FunctionType:
            reducers = (_revised(general, code.revise_function),)
        elif issubclass(cls, ModuleType):
            reducers = code.reduce_module, _revised(general, code.revise_module)
        elif values.is_immutable(cls):
            reducers = (_revised(general, values.revise),)
        else:
            found = (rules.reducer_for(cls) for rules in _libraries.of_class(cls, "fingerprint"))
            reducers = *general, *filter(None, found)
        return reducers

    def copies(self, module: str) -> bool:
        return self._library_of(module) is None and not _is_compiled(module)

    def by_name(self, obj: object, name: str | None) -> Any:
        """Hash the state of a user's named object too, since the name does not identify it."""
        answer = super().by_name(obj, name)
        if type(answer) is not Global or not self.copies(answer.module):
            return answer
        cls = type(obj)
        state = instance_dict(obj) | slots_of(obj)
        if not state and not self.copies(cls.__module__):
            raise SaveError(f"this {cls.__qualname__} shows nothing of itself but a name. {ADVICE}")
        return Recipe(_SINGLETON, (answer.module, answer.qualname, Named("<class>", cls)), state)

    def explain(self, error: Exception, path: str, obj: object) -> Exception:
        explained = super().explain(error, path, obj)
        if not isinstance(explained, SaveError):
            return explained
        reason = str(explained.args[0]).replace(_objects.ADVICE, ADVICE)
        explained.args = (reason.replace("cannot save", "cannot fingerprint", 1),)
        return explained

    def versions_of(self, modules: Iterable[str]) -> list[str]:
        """Return the versions of the modules that the graph refers to by name."""
        return sorted({self._version_of(module) for module in modules if module})

    def _version_of(self, module: str) -> str:
        if library := self._library_of(module):
            top = module.partition(".")[0]
            stated = "" if top in sys.stdlib_module_names else libraries.stated_version(top)
            return library if stated in library else f"{library} ({stated})"
        return f"{module} {libraries.file_digest(module)}"

    def _library_of(self, module: str) -> str | None:
        if module not in self._libraries:
            self._libraries[module] = libraries.library_of(module)
        return self._libraries[module]


def _revised(reducers: tuple[Reducer, ...], revise: Callable[[Any, Any, Any], Any]) -> Reducer:
    def reduce(obj: object, session: Session) -> Any:
        answers = (reducer(obj, session) for reducer in reducers)
        answer = next((one for one in answers if one is not NotImplemented), NotImplemented)
        return revise(obj, answer, session)

    return reduce


def _ask_hook(obj: Any, session: Session) -> Recipe:
    identity = getattr(type(obj), HOOK)(obj)
    if identity is obj:
        raise SaveError(f"{HOOK} has to return what identifies the object, not the object itself")
    return Recipe(_IDENTIFIED, (Named("<class>", type(obj)),), Named(f"{HOOK}()", identity))


def _reduce_set_subclass(members: Any, session: Session) -> Any:
    """Reduce the members as a frozenset: `set.__reduce__` lists them in arbitrary order."""
    if definer(type(members), "__reduce_ex__") is not object:
        return NotImplemented
    make, (listed,), state = members.__reduce__()
    return Recipe(make, (Named(None, frozenset(listed)),), state)


def _is_compiled(module: str) -> bool:
    file = instance_dict(sys.modules.get(module)).get("__file__")
    return isinstance(file, str) and file.endswith(tuple(EXTENSION_SUFFIXES))
