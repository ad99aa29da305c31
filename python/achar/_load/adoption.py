"""Checks a loaded object against the program that has taken it in.

Taking the script's definitions in place of the saved ones can go wrong in three ways: saved weights
are thrown away, code that the script no longer has stays in use, or an instance lacks an attribute
that its class now sets. Each check first looks for a suspect, and only then walks the object.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from achar._arrays.view import View
from achar._errors import LoadError, SaveError, listing
from achar._native.walk import Global, Walker
from achar._objects import Reducer
from achar._objects.attributes import instance_dict
from achar._objects.classes import initializers
from achar._objects.classes.edit_check import script_class
from achar._objects.functions import authorship, bytecode
from achar._objects.functions.importability import look_up
from achar._objects.load_context import LoadContext
from achar._objects.walk.session import ArchiveSession

_LEFT_OUT = Global("", "live")
_CODE = (FunctionType, ModuleType, type)


class DroppedWeightsError(LoadError):
    """The script's variables would take the place of saved weights."""


class _Survey(ArchiveSession):
    """Walks a loaded value, but not the script's own definitions and globals."""

    def __init__(self, value: object, context: LoadContext, watched: Iterable[type] = ()) -> None:
        own = (authorship.script_globals(), *(each for each, _ in context.chosen.values()))
        left_out = (*own, *context.external.values())
        super().__init__(substitutes=tuple((each, _LEFT_OUT) for each in left_out))
        self._watched = set(map(id, watched))
        self.found: list[Any] = []
        """The functions, the classes and the instances of the `watched` classes."""
        self.arrays: dict[object, View] = {}
        """The arrays, by their paths."""
        self.addresses: set[int] = set()
        walker = Walker(self)
        try:
            walker.dump(value)
        except SaveError:  # A script's variable may hold anything.
            return
        self.arrays = dict(zip(walker.names(), walker.views(), strict=True))
        self.addresses = {view.address for view in walker.views()}

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        is_wanted = id(cls) in self._watched or issubclass(cls, FunctionType | type)
        return (*([self._note] if is_wanted else []), *super().reducers_for(cls))

    def rescue(self, obj: object, error: Exception) -> Any:
        return _LEFT_OUT

    def _note(self, obj: object, session: object) -> Any:
        self.found.append(obj)
        return NotImplemented


class Adoption:
    def __init__(self, obj: object, context: LoadContext, label: str) -> None:
        self._obj, self._context, self._label = obj, context, label
        self._new_attributes = dict(self._find_new_attributes())

    def check(self) -> None:
        self._check_definitions()
        self._check_attributes()
        self._check_weights()

    @cached_property
    def _survey(self) -> _Survey:
        return _Survey(self._obj, self._context, self._new_attributes)

    def _check_definitions(self) -> None:
        context = self._context
        if context.code == "saved" or not authorship.is_same_script(context.manifest):
            return
        saved = context.manifest[authorship.MANIFEST_KEY].get("classes")
        names = (name for name in saved if type(name) is str) if type(saved) is list else ()
        gone = [name for name in names if not _is_defined(name, context.moved)]
        found = self._survey.found if gone or context.outdated else []
        for cls in (each for each in found if issubclass(type(each), type)):
            if (name := cls.__qualname__) in gone and cls.__module__ == "__main__":
                raise LoadError(
                    f"{self._label} has the class {name}, which this script no longer defines. If "
                    f'it was renamed or moved, pass rename={{"__main__.{name}": "module.Name"}}; '
                    'to run the old class, pass code="saved".'
                )
        for function in (each for each in found if id(each) in context.outdated):
            code = function.__code__
            raise LoadError(
                f"the function {code.co_qualname}, saved from line {code.co_firstlineno}, was "
                "edited or renamed, or is not defined yet. Define it above the load; or pass "
                'rename= for a new name, or code="saved" to run it as it was.'
            )

    def _find_new_attributes(self) -> Iterator[tuple[type, list[str]]]:
        saved = self._context.manifest.get(initializers.MANIFEST_KEY)
        for name, known in saved.items() if type(saved) is dict else ():
            cls = _class_named(name, self._context)
            if not isinstance(cls, type) or type(known) is not list:
                continue
            if new := [one for one in initializers.attributes_set_by(cls) if one not in known]:
                yield cls, new

    def _check_attributes(self) -> None:
        for cls, new in self._new_attributes.items():
            instances = [each for each in self._survey.found if type(each) is cls]
            if absent := [name for name in new if not all(hasattr(x, name) for x in instances)]:
                raise LoadError(
                    f"{cls.__qualname__}.__init__ now sets {listing(absent)}, which the instance "
                    f"in {self._label} lacks, since a load does not run __init__. Give the class a "
                    f"default, as in `{absent[0]} = None`, or set it in __setstate__; or make the "
                    "object and fill it with Checkpoints.restore."
                )

    def _check_weights(self) -> None:
        context, dropped = self._context, []
        shadowed = {id(saved): (name, saved, live) for name, saved, live in context.shadowed}
        for name, saved, live in shadowed.values() if context.chosen else ():
            if saved is live or bytecode.is_literal(saved) or issubclass(type(saved), _CODE):
                continue
            arrays = _Survey(saved, context).arrays
            twins = _Survey(live, context).arrays if arrays else {}
            lost = [v for key, v in arrays.items() if self._would_lose(v, twins.get(key))]
            if lost and not self._survey.addresses.issuperset(view.address for view in lost):
                dropped.append(name)
        if dropped:
            raise DroppedWeightsError(
                f"{self._label} has weights in {listing(dict.fromkeys(dropped))}, which its code "
                "names. This script's code would use the script's own, and a load changes no "
                'variable. Pass code="saved" to use the saved code with the saved values, or save '
                "and resume with Checkpoints, which puts them back."
            )

    def _would_lose(self, view: View, twin: View | None) -> bool:
        """Whether this is a weight that the script's variable does not have."""
        from achar._fingerprint.tensors import describe, tensors_of

        is_parameter = any(base.__name__ == "Parameter" for base in type(view.owner).__mro__)
        if twin is None or twin.shape != view.shape:
            return is_parameter
        # A plain array may be weights or data, so code="current" decides for the script's.
        may_be_weight = self._context.code == "auto" and "float" in view.dtype
        if not (is_parameter or may_be_weight):
            return False
        was, now = describe(tensors_of([view, twin]))
        return was.partition(b"\n")[2] != now.partition(b"\n")[2]  # The device may differ.


def _is_defined(name: str, moved: Callable[[str], str]) -> bool:
    """Whether the script has this class, perhaps below the load, or `rename=` replaces it."""
    is_moved = moved(f"__main__.{name}") != f"__main__.{name}"
    is_written = name.rpartition(".")[2] in authorship.outline().classes
    return is_moved or is_written or script_class(name) is not None


def _class_named(name: str, context: LoadContext) -> object:
    """Find the class that the load has used for a saved name, without importing anything."""
    module, _, qualname = context.moved(name).rpartition(".")
    while module and module not in sys.modules:
        module, _, outer = module.rpartition(".")
        qualname = f"{outer}.{qualname}"
    if module == "__main__":
        return None if context.code == "saved" else script_class(qualname)
    first, _, rest = qualname.partition(".")
    found = instance_dict(sys.modules[module]).get(first) if module else None
    return look_up(found, rest) if rest and isinstance(found, type) else found
