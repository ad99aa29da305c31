"""Defines kinds, which read the state of one sort of live object and write it back in place.

A kind shows one level of an object as its *parts*, a dict with four sorts of key:

    "name"     an attribute or a variable
    (key,)     an item of a dict
    3          an item of a container that is only ever replaced as a whole
    CONTENTS   the whole: a tensor's values, a list's items, a generator's state
"""

import inspect
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from types import FunctionType, GeneratorType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn

from achar._arrays.view import View
from achar._errors import SaveError
from achar._objects.attributes import FROZEN_DICT, attributes_of, instance_dict, set_attributes
from achar._objects.classes import introspect
from achar._state.sets import contents_of, fill_set

if TYPE_CHECKING:
    from achar._state.session import StateSession

Key = str | int | tuple[Any, ...]
Parts = dict[Key, Any]

CONTENTS: Key = ()
MOVED: Key = "data"
"""Replaces `CONTENTS` as the key for a tensor that now points to other memory."""
SIMPLE = frozenset({type(None), bool, int, float, complex, str, bytes})

# A longer container is hashed and pickled as one value, without a node for each item.
_MOST_ITEMS = 2000
_PLAIN_KEYS = frozenset({type(None), bool, int, str})


class Unrestorable:
    """Placeholder contents for an object whose change cannot be restored. Pickling it raises."""

    def __reduce__(self) -> NoReturn:
        raise SaveError("it has changed in a way that cannot be restored in place")


class Kind:
    """The base class, and the kind of objects that are left alone: code, loggers, locks."""

    holds_state = False
    holds_variables = False
    """Whether its parts are the script's variables, which a restart may set up differently."""
    has_state_dict = False
    is_writable = True
    """If false, a changed object is rebuilt instead of being written in place."""
    is_constant = False
    """Whether its contents never change, so that they are hashed once."""
    is_compared = True
    """If false, a restart may set up unchanged parts differently without a report."""
    is_always_saved = False
    is_generator = False
    """Whether it is a random number generator."""
    tables: Collection[Key] = ()
    """Attributes that are left out of names: `model.weight`, not `model._parameters.weight`."""

    def parts(self, obj: Any) -> Parts:
        return {}

    def prepare(self, obj: Any, changed: Parts) -> None:
        """Runs before any object is assigned, for work that needs the set-up's state."""

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        """Write the `changed` parts. `keys` lists all the parts it should then have, in order."""

    def finish(self, obj: Any, changed: Parts) -> None:
        """Runs after every object has been assigned."""

    def weights(self, obj: Any) -> Mapping[str, Any]:
        """Return a model's tensors by `state_dict` name. They are saved even if unchanged."""
        return {}

    def view(self, obj: Any) -> View | None:
        """Return a view of the object's memory, if it is an array."""
        return None

    def alias(self, obj: Any) -> Any:
        """Return another array over the same memory, which `assign` accepts as the part `MOVED`."""
        return Unrestorable()

    def reduce(self, obj: Any, session: "StateSession") -> Any:
        """Return a recipe for an object that the set-up did not create, or `NotImplemented`."""
        return NotImplemented

    def stands_in_for(self, obj: Any, type_name: str) -> bool:
        """Return whether `obj` is what a restore builds for an object of that other type."""
        return False


class Instance(Kind):
    """An object whose state is its attributes."""

    holds_state = True
    ignored: Collection[str] = ()
    """Attributes that are specific to one process, and are not saved."""

    def parts(self, obj: Any) -> Parts:
        if type(obj).__module__ == "builtins" or instance_dict(obj) is obj:
            return {}
        attributes = attributes_of(obj).items()
        parts: Parts = {k: v for k, v in attributes if type(k) is str and k not in self.ignored}
        return {**parts, "__class__": type(obj)}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        for name in Instance.parts(self, obj).keys() - set(keys):
            object.__delattr__(obj, str(name))
        attributes = {key: value for key, value in changed.items() if type(key) is str}
        if (cls := attributes.pop("__class__", type(obj))) is not type(obj):
            object.__setattr__(obj, "__class__", cls)
        set_attributes(obj, attributes)


class Sequence(Instance):
    """A list or a deque."""

    def parts(self, obj: Any) -> Parts:
        base: Any = list if isinstance(obj, list) else deque
        return {**super().parts(obj), **as_whole(list(base.__iter__(obj)))}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        super().assign(obj, keys, changed)
        if CONTENTS in changed:
            base: Any = list if isinstance(obj, list) else deque
            base.clear(obj)
            base.extend(obj, changed[CONTENTS])


class Tuple(Instance):
    is_writable = False

    def parts(self, obj: Any) -> Parts:
        return {**super().parts(obj), **as_whole(list(tuple.__iter__(obj)))}


class FrozenDict(Instance):
    is_writable = False

    def parts(self, obj: Any) -> Parts:
        items = FROZEN_DICT.items(obj)
        return {**super().parts(obj), **as_whole([part for item in items for part in item])}


class Set(Instance):
    def parts(self, obj: Any) -> Parts:
        return {**super().parts(obj), CONTENTS: fill_set(set(), contents_of(obj))}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        super().assign(obj, keys, changed)
        if CONTENTS in changed:
            fill_set(obj, contents_of(changed[CONTENTS]))


class Dict(Instance):
    """A dict, compared key by key if its keys are few and plain, and otherwise as one value."""

    def parts(self, obj: Any) -> Parts:
        parts, items = super().parts(obj), dict(_base_of(obj).items(obj))
        if callable(factory := getattr(type(obj), "default_factory", None) and obj.default_factory):
            parts["default_factory"] = factory
        if not is_bulk(items.values()) and _PLAIN_KEYS.issuperset(map(type, items)):
            return parts | {(key,): value for key, value in items.items()}
        return parts | {**elements_of([*items, *items.values()], items.values()), CONTENTS: items}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        super().assign(obj, keys, changed)
        if CONTENTS in changed:
            items = changed[CONTENTS]
        elif CONTENTS not in keys:
            parts = self.parts(obj) | changed
            items = {key[0]: parts[key] for key in keys if type(key) is tuple}
        else:
            return
        base = _base_of(obj)
        base.clear(obj)
        for key, value in items.items():
            base.__setitem__(obj, key, value)


def _base_of(mapping: Any) -> Any:
    """Return the built-in base class, since a subclass's methods may refuse or count a write."""
    return introspect.native(type(mapping), "__setitem__").__objclass__


def is_bulk(values: Collection[Any]) -> bool:
    """Return whether there are too many values to get a node each, and they lack a `state_dict`."""
    return len(values) > _MOST_ITEMS and not hasattr(type(next(iter(values))), "state_dict")


def elements_of(members: Iterable[Any], values: Collection[Any]) -> Parts:
    if is_bulk(values):
        return {}
    return {at: member for at, member in enumerate(members) if type(member) not in SIMPLE}


def as_whole(items: list[Any]) -> Parts:
    return {**elements_of(items, items), CONTENTS: items}


class Opaque(Kind):
    """An object whose state can be read only by pickling it."""

    holds_state = True
    is_writable = False

    def parts(self, obj: Any) -> Parts:
        return {CONTENTS: obj}


class Constant(Opaque):
    is_constant = True


class Iterator(Kind):
    holds_state, is_writable = True, False

    def parts(self, obj: Any) -> Parts:
        is_idle = type(obj) is GeneratorType and not obj.gi_suspended and not obj.gi_running
        return {CONTENTS: inspect.getgeneratorstate(obj) if is_idle else Unrestorable()}

    def reduce(self, obj: Any, session: "StateSession") -> Any:
        raise SaveError(
            f"the place of this {type(obj).__name__} cannot be restored. Make it with "
            "run.stream(iterable) in place of iter(iterable)"
        )


class Variables(Kind):
    holds_state = holds_variables = True

    def namespace(self, obj: Any) -> Mapping[str, Any]:
        return vars(obj)

    def parts(self, obj: Any) -> Parts:
        pairs = list(self.namespace(obj).items())
        return {k: value for k, value in pairs if type(k) is str and not _is_special(k, value)}


def _is_special(name: str, value: object) -> bool:
    """Whether Python manages this attribute. A decorated `__call__` may have state."""
    is_dunder = name.startswith("__") and name.endswith("__")
    return name == "_abc_impl" or (is_dunder and "__wrapped__" not in instance_dict(value))


class Class(Variables):
    """A class that the user defined. Its attributes count as variables."""

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        for name, value in changed.items():
            introspect.assign(obj, str(name), value)


class Cell(Variables):
    def parts(self, obj: Any) -> Parts:
        try:
            return {"": obj.cell_contents}
        except ValueError:  # The variable has yet to be bound.
            return {}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        if "" in changed:
            obj.cell_contents = changed[""]

    def reduce(self, obj: Any, session: "StateSession") -> Any:
        return session.recipe("cell", *self.parts(obj).values())


class Function(Variables):
    """A user's function. Its closure, defaults and attributes are state; its code is not."""

    def parts(self, obj: FunctionType) -> Parts:
        cells = zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True)
        defaults = (*(obj.__defaults__ or ()), *(obj.__kwdefaults__ or {}).values())
        held: Parts = {
            (f"<default {at}>",): v for at, v in enumerate(defaults) if type(v) not in SIMPLE
        }
        held.update(((name,), cell) for name, cell in cells)
        return WRAPPER.parts(obj) | super().parts(obj) | held

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        vars(obj).update({key: value for key, value in changed.items() if type(key) is str})

    def reduce(self, obj: Any, session: "StateSession") -> Any:
        return session.reduce_function(obj)


class Wrapper(Kind):
    """A callable that refers to other objects: a method, partial, property or wrapped function."""

    _LINKS = ("__self__", "__func__", "func", "args", "keywords", "fget", "fset")

    def parts(self, obj: Any) -> Parts:
        names = (name for name in self._LINKS if hasattr(type(obj), name))
        parts: Parts = {name: getattr(obj, name) for name in names}
        if (wrapped := instance_dict(obj).get("__wrapped__")) is not None:
            parts["__wrapped__"] = wrapped
        return parts

    def reduce(self, obj: Any, session: "StateSession") -> Any:
        if type(obj) is MethodType:
            return session.recipe("method", obj.__func__, obj.__self__)
        return session.reduce_function(obj) if type(obj) is FunctionType else NotImplemented


LEFT_ALONE = Kind()
INSTANCE = Instance()
OPAQUE = Opaque()
CONSTANT = Constant()
ITERATOR = Iterator()
WRAPPER = Wrapper()
