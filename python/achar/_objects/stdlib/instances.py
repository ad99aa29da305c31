"""Reducers for instances that pickle would write, but could not read back correctly.

Pickle calls a class with its base's arguments, and runs its hooks on an instance that has no
attributes yet. Where that would go wrong, the built-in base creates and fills the instance. A class
that has its own pickling methods is affected only if they cannot work.
"""

import dis
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from functools import lru_cache, partial
from opcode import opmap
from types import CodeType, FunctionType, MemberDescriptorType
from typing import TYPE_CHECKING, Any

from achar._native.walk import Named, Recipe
from achar._objects import Reducer
from achar._objects.attributes import definer, instance_dict, slots_of
from achar._objects.classes import introspect
from achar._objects.functions.marshalling import facts_of
from achar._objects.stdlib.fresh import remade

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_VALUES = (int, float, str, bytes, tuple)
_SETS = (set, frozenset)
# Pickle makes these by calling the class, and the others by its `__new__` alone.
_CALLED = (*_SETS, Counter, OrderedDict, defaultdict, deque)
_BASES = {id(base) for base in (object, list, dict, *_VALUES, *_CALLED)}

_PICKLING = (
    *("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"),
    *("__getnewargs__", "__getnewargs_ex__"),
)
_FILLERS = ("__setitem__", "append", "extend")
_HAS_STAR_ARGUMENTS = 0x04
_RAISE = opmap["RAISE_VARARGS"]
# A deeper recursion through `__getattr__` may overflow the C stack before it is stopped.
_SAFE_RECURSION = 3000


def reducer_for(cls: type) -> Reducer | None:
    own: dict[str, Any] = {}
    for base in cls.__mro__:
        if id(base) in _BASES:
            break
        own = {**introspect.namespace_of(base), **own}
    if base is cls:
        return _reduce_set if cls in _SETS else None
    if base is object and _lists_its_fields(own):
        return _reduce_fields
    if base is object and "__setstate__" in own and sets_state_of_a_part(cls):
        return lambda obj, session: remade(obj, object)
    if base is object and own.keys().isdisjoint(("__new__", "__getattr__", "__setattr__")):
        return None
    is_compiled = introspect.native(cls, "__new__") is not introspect.native(base, "__new__")
    hooks = (
        introspect.inherited(cls, name) is introspect.inherited(base, name) for name in _PICKLING
    )
    if is_compiled or not all(hooks) or (base is object and _has_compiled_fields(cls)):
        return None
    bad_getattr = "__getattr__" in own and _getattr_fails_on_blank(cls, base)
    # Pickle handles most classes, and without a reducer their instances cost no Python call.
    if base is object and not bad_getattr and _takes(_own_new(own), 0) and "__slots__" not in own:
        return None
    return partial(_reduce, base, own, bad_getattr)


def _has_compiled_fields(cls: type) -> bool:
    """Whether an instance is more than its slots. A blank one of nanobind's aborts when used."""
    members = (value for base in cls.__mro__ for value in introspect.namespace_of(base).values())
    pointers = sum(type(value) is MemberDescriptorType for value in members)
    pointers += (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    return cls.__basicsize__ > object.__basicsize__ + pointers * tuple.__itemsize__


def needs_arguments(cls: type) -> bool:
    """Whether `cls.__new__` fails without arguments, which is how pickle usually calls it."""
    return not _takes(cls.__new__, 0)


def sets_state_of_a_part(cls: type) -> bool:
    """Whether `__setstate__` begins by reading an attribute that a blank instance lacks.

    Wrappers often hand their pickling to what they wrap, which a load has not made by then.
    """
    setter = introspect.inherited(cls, "__setstate__")
    name = _first_read(setter.__code__) if type(setter) is FunctionType else None
    makers = ("__new__", "__reduce__", "__reduce_ex__")
    if name is None or definer(cls, name) or any(definer(cls, m) is not object for m in makers):
        return False
    if definer(cls, "__getattribute__") is not object:
        return False
    if not definer(cls, "__getattr__"):
        return True
    is_unsafe = hasattr(cls, "__del__") or _has_compiled_fields(cls)
    if is_unsafe or sys.getrecursionlimit() > _SAFE_RECURSION:
        return False
    try:
        getattr(object.__new__(cls), name)
    except Exception:
        return True
    return False


@lru_cache(maxsize=256)
def _first_read(code: CodeType) -> str | None:
    """Return the attribute of `self` that a method reads before it could have set any."""
    if code.co_exceptiontable or not code.co_argcount:
        return None
    steps = dis.get_instructions(code)
    for step in steps:
        if step.opname.startswith("CALL") or step.opcode in dis.hasjrel:
            return None
        names = step.argval if type(step.argval) is tuple else (step.argval,)
        if step.opcode in dis.haslocal and code.co_varnames[0] in names:
            read = next(steps)
            is_read = read.opname in ("LOAD_ATTR", "LOAD_METHOD")
            return read.argval if is_read and names[-1] == code.co_varnames[0] else None
    return None


def _lists_its_fields(own: dict[str, Any]) -> bool:
    """Whether it is a frozen dataclass with slots, whose state is a list of bare values."""
    is_generated = getattr(own.get("__getstate__"), "__module__", None) == "dataclasses"
    return is_generated and own.keys().isdisjoint(("__reduce__", "__reduce_ex__"))


def _reduce_fields(obj: Any, session: "Session") -> Any:
    """Save it as pickle would, but name its fields for paths and tensor names."""
    from dataclasses import fields

    if not session.is_archive:
        return NotImplemented
    make, arguments, values, *_ = obj.__reduce_ex__(5)
    named = [Named(field.name, value) for field, value in zip(fields(obj), values, strict=True)]
    return Recipe(make, arguments, named)


def _getattr_fails_on_blank(cls: type, base: Any) -> bool:
    """Whether `__getattr__` misbehaves when a load looks up `__setstate__` on a blank instance."""
    if hasattr(cls, "__del__") or sys.getrecursionlimit() > _SAFE_RECURSION:
        return True
    try:
        base.__new__(cls).__setstate__  # noqa: B018
    except Exception as error:
        return not isinstance(error, AttributeError)
    return True


def _reduce(base: Any, own: dict[str, Any], bad_getattr: bool, obj: Any, session: "Session") -> Any:
    attributes = instance_dict(obj)
    slots = slots_of(obj)
    names = attributes.keys() | slots.keys()
    if (
        attributes is obj
        or (names and (bad_getattr or base in (Counter, defaultdict)))  # Those two drop attributes.
        or (names and base is not object and any(_reads(own.get(f), names) for f in _FILLERS))
        or (slots and _may_refuse(own.get("__setattr__"), names))  # Pickle assigns the slots.
        or not _can_be_made(obj, base, own)
    ):
        return _made_by_base(obj, base)
    return _reduce_set(obj, session) if base in _SETS else NotImplemented


def _reads(hook: object, names: set[str]) -> bool:
    return any(names & facts_of(f.__code__).attributes for f in introspect.functions_in(hook))


def _may_refuse(hook: Any, names: set[str]) -> bool:
    return type(hook) is FunctionType and (
        _RAISE in hook.__code__.co_code[::2] or _reads(hook, names)
    )


def _can_be_made(obj: Any, base: type, own: dict[str, Any]) -> bool:
    """Whether the class's constructor takes the arguments that pickle would give it."""
    if base is deque:
        count = 0 if obj.maxlen is None else 2
    elif base is defaultdict:
        count = int(obj.default_factory is not None)
    else:
        count = int(base in (*_VALUES, *_SETS, Counter))
    new = _own_new(own)
    if base is tuple and type(new) is FunctionType and new.__code__.co_flags & _HAS_STAR_ARGUMENTS:
        return False  # With *args, it may treat the whole tuple as a single item.
    return _takes(new, count) and (base not in _CALLED or _takes(own.get("__init__"), count))


def _own_new(own: dict[str, Any]) -> object:
    return getattr(own.get("__new__"), "__func__", None)


def _takes(method: object, count: int) -> bool:
    if type(method) is not FunctionType:
        return True
    code = method.__code__
    named = code.co_argcount - 1
    return (
        named - len(method.__defaults__ or ()) <= count
        and (count <= named or bool(code.co_flags & _HAS_STAR_ARGUMENTS))
        and code.co_kwonlyargcount == len(method.__kwdefaults__ or ())
    )


def _made_by_base(obj: Any, base: Any) -> Recipe:
    arguments: tuple[Any, ...] = ()
    contents: Any = None
    if base in _VALUES:
        arguments = (Named(None, base.__getnewargs__(obj)[0]),)
    elif base in _SETS:
        arguments = (Named(None, base(obj)),)
    elif issubclass(base, dict):
        arguments = (obj.default_factory,) if base is defaultdict else ()
        contents = dict(base.items(obj))
    elif base is not object:
        arguments = ((), obj.maxlen) if base is deque else ()
        contents = list(base.__iter__(obj))
    own_dict = {"__dict__": obj} if instance_dict(obj) is obj else None
    return remade(obj, base, arguments, attributes=own_dict, contents=contents)


def _reduce_set(members: Any, session: "Session") -> Any:
    """Save the members as dict keys, not a list, so that the walk primes those in a cycle."""
    make, (listed,), state = members.__reduce__()
    if session.is_fingerprint or all(map(_hashes_in_c, listed)):
        return NotImplemented
    return Recipe(make, (Recipe(list, (dict.fromkeys(listed),)),), state)


def _hashes_in_c(member: object) -> bool:
    cls = type(member)
    return cls not in (tuple, frozenset) and introspect.is_native(cls.__hash__)
