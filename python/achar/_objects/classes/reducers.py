"""Reducers for enum members and classes. A class is saved by value if it cannot be imported."""

import enum
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from achar._errors import SaveError
from achar._native.walk import Global, Named, Recipe
from achar._objects import ADVICE, Reducer
from achar._objects.functions import bytecode, importability, modules, namespaces

if TYPE_CHECKING:
    from achar._objects.classes.blueprint import Blueprint
    from achar._objects.walk.session import Session

_BEGIN = Global("achar._rebuild", "cls_begin")
_DESCRIBED = Global("", "class")
_SET = Global("achar._rebuild", "cls_set")
_GENERATE = Global("achar._rebuild", "cls_generate")
_FINISH = Global("achar._rebuild", "cls_finish")
_GET_ITEM = Global("operator", "getitem")

_IMMUTABLE_TYPE = 1 << 8

# Set first: what subscripting the class needs, then what making or hashing an instance needs.
_GENERIC = ("__parameters__", "__type_params__", "__class_getitem__")
_ESSENTIAL = ("__new__", "__hash__", "__eq__", "__setattr__", "__setitem__", "append", "extend")
# These write methods that instances need. Other generators read the finished class.
_EARLY_GENERATORS = ("dataclass", "attrs", "members")

_SAMPLES: tuple[Any, ...] = (None, ..., NotImplemented, {}.keys(), {}.values(), {}.items())
_ALIASES = {
    **{id(type(sample)): Recipe(type, (sample,)) for sample in _SAMPLES},
    **{
        id(getattr(types, name)): Global("types", name)
        for name in (
            *("AsyncGeneratorType", "BuiltinFunctionType", "CellType", "ClassMethodDescriptorType"),
            *("CodeType", "CoroutineType", "FrameType", "FunctionType", "GeneratorType"),
            *("GetSetDescriptorType", "MappingProxyType", "MemberDescriptorType", "MethodType"),
            *("MethodDescriptorType", "MethodWrapperType", "ModuleType", "TracebackType"),
            "WrapperDescriptorType",
        )
    },
}


def reducer_for(cls: type) -> Reducer | None:
    if issubclass(cls, type):
        return _reduce_class
    return _reduce_member if isinstance(cls, enum.EnumType) else None


def _reduce_member(member: Any, session: "Session") -> Any:
    """Save a member by its name, since a copy of its value may not equal the loader's."""
    cls, value = type(member), member._value_
    if cls.__members__.get(member._name_) is not member:
        return NotImplemented
    is_found = bytecode.is_literal(value) and value == value
    if importability.global_for(cls, session) and (is_found or _has_own_reduce(cls)):
        return NotImplemented
    return Recipe(_GET_ITEM, (cls, member._name_))


def _has_own_reduce(cls: type) -> bool:
    return getattr(cls.__reduce_ex__, "__module__", None) != "enum"


def _reduce_class(cls: type, session: "Session") -> Any:
    if name := _ALIASES.get(id(cls)) or importability.global_for(cls, session):
        return name
    if cls.__base__ and cls.__base__.__module__ == "_ctypes" and (made := _ctypes_derived(cls)):
        return made
    if is_native(cls):
        return _find_alias(cls, session)
    if session.is_fingerprint:
        return described(cls)
    # Cached, because the walk reaches a class again if one of its bases refers to it.
    arguments, state = session.scratch.for_object(_by_value, cls, lambda: _by_value(cls, session))
    return Recipe(_BEGIN, (*arguments,), state, setter=_FINISH)


def _ctypes_derived(cls: Any) -> Recipe | None:
    """Save an array or pointer type as the ctypes call that makes and caches it."""
    import ctypes

    if issubclass(cls, ctypes.Array) and cls.__name__.endswith(f"_Array_{cls._length_}"):
        return Recipe(Global("operator", "mul"), (cls._type_, cls._length_))
    if cls.__name__.startswith("LP_"):
        return Recipe(Global("ctypes", "POINTER"), (cls._type_,))
    return None


def is_native(cls: type) -> bool:
    methods = (types.WrapperDescriptorType, types.MethodDescriptorType)
    return bool(cls.__flags__ & _IMMUTABLE_TYPE) or any(
        type(value) in methods and value.__objclass__ is cls for value in vars(cls).values()
    )


def _find_alias(cls: type, session: "Session") -> Global:
    """Find a module attribute that holds a compiled class, which cannot be saved by value."""
    from achar._objects.classes.sentinels import find_name

    if name := find_name(cls, session):
        return name
    raise SaveError(
        f"the compiled class {cls.__module__}.{cls.__qualname__} cannot be imported by any name. "
        f"{ADVICE}"
    )


def _by_value(cls: type, session: "Session") -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    from achar._objects.classes import edit_check, introspect, registries
    from achar._objects.classes.blueprint import Blueprint

    module = introspect.module_of(cls)
    importability.require_by_value(session, "class", cls.__qualname__)
    importability.record(session, "class", cls.__qualname__, module, [])
    blueprint = Blueprint(cls)
    if session.is_notebook:  # A class that a later cell has defined again stays a class apart.
        is_compared = edit_check.script_class(cls.__qualname__) is cls
    else:
        is_compared = session.is_archive and edit_check.is_top_level(cls)
    arguments = (
        blueprint.kind,
        None if blueprint.kind == "typeddict" else Named("__class__", _metaclass_of(cls)),
        # A new string, so that the stream is the same whatever else holds the module's name.
        (module.encode().decode(), cls.__name__, cls.__qualname__),
        Named("__bases__", cls.__bases__),
        Named(None, blueprint.layout),
        "__setstate__" in blueprint.attributes,
        edit_check.summary_of(cls) if is_compared else None,
        _stamp(cls, session),
    )
    imports = _imports(cls, blueprint, session)
    entries = [_generate(cls, *entry) for entry in registries.entries_of(cls, session)]
    steps = tuple(Named(None, step) for step in (*imports, *_steps(cls, blueprint), *entries))
    return arguments, (Named(None, steps), tuple(blueprint.attributes))


def _stamp(cls: type, session: "Session") -> Any:
    """Return what a load needs to tell whether it has the class already."""
    from achar._objects.classes import change_digest, identity, lineage

    if not session.is_pickle:
        return identity.stamp(cls, change_digest.digest_of(cls, session))
    # A task has its classes to itself while it runs. Two other loads may be in use together.
    if session.is_task or lineage.is_received(cls) or not change_digest.is_single_use(cls, session):
        return lineage.stamp(cls)
    return identity.stamp(cls, identity.SINGLE_USE)


def described(cls: type) -> Recipe:
    """List the parts of a class for a fingerprint, named so that a difference has a path."""
    from achar._objects.classes import introspect
    from achar._objects.classes.blueprint import Blueprint

    blueprint = Blueprint(cls)
    parts = {
        "__class__": _metaclass_of(cls),
        "__name__": cls.__name__,
        "__bases__": cls.__bases__,
        "__annotations__": blueprint.annotations,
        "<layout>": (blueprint.kind, *blueprint.layout),
        **{f"<{name}>": arguments for name, arguments in blueprint.generated.items()},
    }
    state = Named(None, parts), Named(None, blueprint.attributes)
    return Recipe(_DESCRIBED, (introspect.module_of(cls), cls.__qualname__), state)


def _imports(cls: type, blueprint: "Blueprint", session: "Session") -> list[Recipe]:
    """Return imports of the submodules that methods reach through a package held by the class."""
    from achar._objects.classes.declarations import methods_of

    held = [one for one in blueprint.attributes.values() if issubclass(type(one), types.ModuleType)]
    methods = methods_of(cls) if held else ()
    names = {name for method in methods for name in namespaces.submodules(method, held, session)}
    return [Recipe(modules.IMPORT, (name,)) for name in sorted(names)]


def _metaclass_of(cls: type) -> Any:
    """Return the metaclass. A compiled one may have no name, so it is saved as `type(base)`."""
    metaclass = type(cls)
    if metaclass is not type and is_native(metaclass):
        for base in cls.__bases__:
            if type(base) is metaclass:
                return Recipe(type, (base,))
    return metaclass


def _steps(cls: type, blueprint: "Blueprint") -> Iterator[Recipe]:
    """Yield the calls that fill a class, ordered so that instances within them can be built."""
    attributes = dict(blueprint.attributes)
    generated = dict(blueprint.generated)

    def assign(*names: str) -> Iterator[Recipe]:
        if chosen := {name: attributes.pop(name) for name in names if name in attributes}:
            yield Recipe(_SET, (cls, Named(None, chosen)))

    yield from assign(*[name for name, value in attributes.items() if bytecode.is_literal(value)])
    yield from assign(*_GENERIC)
    for name in _EARLY_GENERATORS:
        if name in generated:
            yield _generate(cls, name, generated.pop(name))
    methods = [name for name, value in attributes.items() if hasattr(type(value), "__get__")]
    for name in (*_ESSENTIAL, *sorted(methods, key=lambda name: name == "__setstate__")):
        yield from assign(name)
    for name in list(attributes):
        yield from assign(name)
    if blueprint.annotations:
        yield _generate(cls, "annotations", (blueprint.annotations,))
    for name, arguments in generated.items():
        yield _generate(cls, name, arguments)


def _generate(cls: type, generator: str, arguments: tuple[Any, ...]) -> Recipe:
    return Recipe(_GENERATE, (cls, generator, Named(f"<{generator}>", arguments)))
