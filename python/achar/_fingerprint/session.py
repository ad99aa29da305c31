"""Defines the walk session for fingerprints, with the rules that differ from a save's."""

import sys
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FunctionType, ModuleType
from typing import Any

from achar import _libraries, _objects
from achar._errors import SaveError
from achar._fingerprint import code, instances, libraries, made_classes, values
from achar._native.walk import Global, Named, Recipe
from achar._objects import Reducer
from achar._objects.attributes import definer, instance_dict, slots_of
from achar._objects.functions import bytecode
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
    is_stored = False
    """Whether checkpoints hold the digest, so that newer rules of libraries must not change it."""

    def __init__(self, shows_values: bool, is_nested: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.shows_values = shows_values
        """Whether dates and the like include their `repr`, for `why_different`."""
        self.mentions: set[str] = set()
        """What `found_mentions` gave for an earlier walk of the same object."""
        self.is_nested = is_nested
        """Whether the walk only answers a question of another walk, and so asks none itself."""
        self.has_imported = False
        """Whether the walk has imported a module of the user's."""
        self.functions: list[FunctionType] = []
        """The user's functions that the walk has met."""
        self.draws_unseen = False
        """Whether compiled code among them has a global generator whose state cannot be read."""
        self._libraries: dict[str, str | None] = {}
        self._asked: set[str] = set()

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        if (owner := definer(cls, HOOK)) and vars(owner)[HOOK] is not None:
            return (_ask_hook,)
        general = super().reducers_for(cls)
        if issubclass(cls, set | frozenset) and definer(cls, "__reduce__") in (set, frozenset):
            general = *general, _reduce_set_subclass
        reducers: tuple[Any, ...] = general
        if cls is FunctionType:
            reducers = (_revised(general, code.revise_function),)
        elif issubclass(cls, type):
            own = (rules.reducer_for(cls) for rules in _hooks_of(cls))
            reducers = *filter(None, own), made_classes.reduce, *general
        elif issubclass(cls, ModuleType):
            reducers = code.reduce_module, _revised(general, code.revise_module)
        elif values.is_immutable(cls):
            reducers = (_revised(general, values.revise),)
        elif not self.is_stored:
            found = (rules.reducer_for(cls) for rules in _hooks_of(cls))
            reducers = instances.revising(cls, (*general, *filter(None, found)))
        return reducers

    def digest_of(self, obj: object, substitutes: tuple[tuple[object, Recipe], ...] = ()) -> str:
        """Hash `obj` in a walk of its own."""
        from achar._fingerprint.object_graph import ObjectGraph

        nested = partial(FingerprintSession, is_nested=True, substitutes=substitutes)
        return ObjectGraph(obj, make_session=nested).digest()

    def is_mentioned(self, name: str) -> bool:
        """Whether the user's code has this name, of an attribute that otherwise does not count."""
        self._asked.add(name)
        return name in self.mentions

    def found_mentions(self) -> set[str]:
        """Return the right answers to `is_mentioned`, which only the end of the walk can give."""
        codes = [function.__code__ for function in self.functions] if self._asked else []
        return self.mentions.union(*(self._asked & _words_in(one) for one in codes))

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


def _hooks_of(cls: type) -> list[Any]:
    return [one for one in _libraries.of_class(cls, "fingerprint") if hasattr(one, "reducer_for")]


@lru_cache(maxsize=2048)
def _words_in(function: CodeType) -> set[str]:
    """Return the names and strings in some code, without their leading underscores."""
    words = (
        word for part in bytecode.nested(function) for word in (*part.co_names, *part.co_consts)
    )
    return {word.lstrip("_") for word in words if type(word) is str}


def _revised(reducers: tuple[Reducer, ...], revise: Callable[[Any, Any, Any], Any]) -> Reducer:
    def reduce(obj: object, session: Session) -> Any:
        return revise(obj, instances.first_answer(reducers, obj, session), session)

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
