"""The first half of a save: from an object to its pickle and its named tensors."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple, Protocol

from achar import _libraries
from achar._arrays import externals, sharing
from achar._arrays.view import View
from achar._errors import SaveError, warn
from achar._native.walk import Global, Recipe, Walker
from achar._objects import Reducer
from achar._objects.functions import folders, importability, wrapping
from achar._objects.functions.marshalling import facts_of
from achar._objects.functions.modules import without_folders
from achar._objects.stdlib import logs
from achar._objects.walk.session import ArchiveSession
from achar._save.credentials import Screen
from achar._save.manifest import describe_code
from achar._save.narrowing import Narrowing

_EXTERNAL = Global("achar._rebuild", "external_object")
_CALLABLES = (FunctionType, MethodType, BuiltinMethodType, partial, type)
_CAPTURE_WARNING_BYTES = 64_000_000


class Pickled(NamedTuple):
    """All that the archive writer needs of an object."""

    stream: bytes
    views: list[View]
    """In the order of the persistent ids."""
    names: list[tuple[tuple[str, ...], int]]
    """For each view, its names (best first, unescaped) and its rank (lower wins)."""
    module_data: bytes | None
    attachments: dict[str, bytes]
    manifest: dict[str, Any]
    """`needs`, and the keys that reducers added."""
    definitions: Sequence[Any] = ()
    """The functions, classes and other callables that the walk met."""


class LiveObjects(Protocol):
    """The objects that the loading process will have made itself."""

    references: tuple[tuple[object, Any], ...]

    def reducer_for(self, cls: type) -> Reducer | None: ...


class SaveSession(ArchiveSession):
    """Stores no more of what code captures than the code needs."""

    lists_failures = True

    def __init__(
        self, screen: Screen, narrowing: Narrowing, live: LiveObjects | None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.screen, self._narrowing, self._live = screen, narrowing, live
        self.definitions: dict[int, Any] = {}

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        if issubclass(cls, _CALLABLES) or wrapping.has_own_call(cls):
            return (_note_definition, *super().reducers_for(cls))
        own = self._live and self._live.reducer_for(cls)
        return (own, *super().reducers_for(cls)) if own else super().reducers_for(cls)

    def captured(self, values: dict[str, Any], code: CodeType) -> dict[str, Any]:
        paths = facts_of(code).paths
        return {
            name: self._narrowing.narrow(value, paths.get(name, set()), self)
            for name, value in without_folders(values).items()
        }


def pickle_for_archive(
    obj: object,
    *,
    external: Mapping[str, object] | None = None,
    by_value: bool = True,
    grads: bool = False,
    compile_cache: bool = False,
    is_checkpoint: bool = False,
    live: LiveObjects | None = None,
    make_session: Callable[..., SaveSession] = SaveSession,
) -> Pickled:
    if obj is sys.modules["__main__"]:
        raise SaveError("this would store only the name __main__. Use achar.save_session(file).")
    if not isinstance(external, Mapping | None):
        raise TypeError(f"external= takes a mapping, not {type(external).__name__}")
    substitutes = tuple(_substitute(*item) for item in (external or {}).items())
    options = {"by_value": by_value, "grads": grads, "compile_cache": compile_cache}
    screen, narrowing = Screen(), Narrowing()
    unsavable: set[int] = set()
    if live:
        substitutes += live.references
        screen.screens_data = True  # Nobody chose to save a script's variables.
    while True:
        session = make_session(screen, narrowing, live, substitutes=substitutes, **options)
        session.is_checkpoint = is_checkpoint
        walker = Walker(session)
        stream = walker.dump(obj)
        # A file with code needs full trust anyway, so its data can refer to the environment too.
        leaks = "code" in session.manifest and not screen.screens_data and screen.is_in(stream)
        screen.screens_data |= leaks
        if narrowing.must_repeat(walker) or leaks:
            continue
        captured = walker.captured()
        needs = sorted({f"{name.module}.{name.qualname}" for name in walker.globals()})
        left_out = {name: each for name, each in (external or {}).items() if walker.has_met(each)}
        for finish in session.after_walk:
            finish(walker)
        # Taken first, so that a handler that refers to the model gives its weights no new names.
        names = walker.names()
        if not is_checkpoint or logs.add(session, walker, stream, unsavable):
            break
    _warn_of_captures(captured)
    if compile_cache:
        _libraries.hook("torch", "compile_cache").bundle(session)
    module_data = None
    if session.module_data:
        walker.clear_memo()
        module_data = walker.dump(session.module_data)
    if len(views := walker.views()) > len(names):
        names += walker.names()[len(names) :]
    definitions = list(session.definitions.values())
    manifest = {**session.manifest, **describe_code(definitions), "needs": needs}
    if added := folders.added_for(importability.named_modules(session)):
        manifest["folders"] = added
    if described := externals.describe(left_out):
        manifest[externals.MANIFEST_KEY] = described
    manifest |= sharing.describe(views)
    return Pickled(stream, views, names, module_data, session.attachments, manifest, definitions)


def _note_definition(obj: object, session: Any) -> Any:
    session.definitions[id(obj)] = obj
    return NotImplemented


def _substitute(name: str, value: object) -> tuple[object, Recipe]:
    if not isinstance(name, str):
        raise TypeError(f"the keys of external= are names, not {name!r}")
    # Python has one empty tuple, which is also the arguments of every call that takes none.
    if value is None or type(value) in (bool, int, float) or (type(value) is tuple and not value):
        raise ValueError(f"external[{name!r}] is {value!r}, which has no identity to know it by")
    return value, Recipe(_EXTERNAL, (name,))


def _warn_of_captures(captured: list[tuple[str, int]]) -> None:
    total = sum(size for _, size in captured)
    if total > _CAPTURE_WARNING_BYTES:
        largest = sorted(captured, key=lambda item: -item[1])[:3]
        listed = ", ".join(f"{path} ({size / 1e6:.0f} MB)" for path, size in largest)
        warn(
            f"this save takes in {total / 1e6:.0f} MB that only a global or a closure leads to: "
            f'{listed}. To leave an object out, pass external={{"name": it}}.'
        )
