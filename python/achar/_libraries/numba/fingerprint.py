"""Fingerprints what Numba compiles by its source function and options, not by its compiled code."""

from typing import TYPE_CHECKING, Any

from achar._fingerprint.instances import without
from achar._native.walk import Named, Recipe
from achar._objects.functions.marshalling import facts_of

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession

_FIRST_DIGEST = "_achar_digest"


def reducer_for(cls: type) -> Any:
    names = (base.__name__ for base in cls.__mro__)
    if cls.__module__.startswith("numba.typed."):
        return {"Dict": _reduce_dict, "List": _reduce_list}.get(cls.__name__)
    return next((_REDUCERS[name] for name in names if name in _REDUCERS), None)


def _described(obj: object, **parts: Any) -> Recipe:
    return Recipe(type(obj), (), Named(None, parts))


def _compiled(dispatcher: Any, session: "FingerprintSession") -> dict[str, Any]:
    """Return the parts of a dispatcher, which may have been compiled before a global changed."""
    parts = {name: getattr(dispatcher, name) for name in ("py_func", "locals")}
    parts["options"] = dict(sorted(dispatcher.targetoptions.items()))
    session.draws_unseen |= _draws(dispatcher.py_func)
    if not session.is_nested:
        # The compiled code keeps the values that the globals had, so those go on counting.
        now = session.digest_of(dispatcher.py_func)
        compiled, first = vars(dispatcher).get(_FIRST_DIGEST, (None, now))
        current = next(iter(dispatcher.overloads.values()), None)
        if compiled is None or compiled is not current:
            first = now
        vars(dispatcher)[_FIRST_DIGEST] = current, first
        if first != now:
            parts["<compiled from>"] = first
    return parts


def _draws(function: Any) -> bool:
    names = facts_of(function.__code__).attributes
    origins = (getattr(function.__globals__.get(name), "__name__", "") for name in names)
    return "random" in names or any(str(origin).endswith("random") for origin in origins)


def _signatures(dispatcher: Any) -> list[Any]:
    signatures = (result.signature for result in dispatcher.overloads.values())
    return [(signature.return_type, *signature.args) for signature in signatures]


def _reduce_dispatcher(dispatcher: Any, session: "FingerprintSession") -> Recipe:
    return _described(
        dispatcher,
        **_compiled(dispatcher, session),
        signatures=None if dispatcher._can_compile else _signatures(dispatcher),
        pipeline=dispatcher._compiler.pipeline_class,
    )


def _reduce_ufunc(ufunc: Any, session: "FingerprintSession") -> Recipe:
    return _described(
        ufunc,
        **_compiled(ufunc._dispatcher, session),
        signatures=_signatures(ufunc._dispatcher) if ufunc._frozen else None,
        identity=ufunc.identity,
        reorderable=ufunc.reorderable,
    )


def _reduce_generalized(ufunc: Any, session: "FingerprintSession") -> Recipe:
    builder = ufunc.gufunc_builder
    return _described(
        ufunc,
        **_compiled(ufunc._dispatcher, session),
        signatures=None if ufunc._is_dynamic else _signatures(ufunc._dispatcher),
        **{
            name: getattr(builder, name)
            for name in ("identity", "signature", "targetoptions", "writable_args")
        },
    )


def _reduce_callback(callback: Any, session: "FingerprintSession") -> Recipe:
    compiler, signature = callback._compiler, callback._sig
    return _described(
        callback,
        py_func=callback._pyfunc,
        signature=(signature.return_type, *signature.args),
        locals=compiler.locals,
        options=compiler.targetoptions,
    )


def _reduce_stencil(stencil: Any, session: "FingerprintSession") -> Recipe:
    kernel = stencil.kernel_ir.func_id.func
    return _described(stencil, kernel=kernel, mode=stencil.mode, options=stencil.options)


def _reduce_intrinsic(intrinsic: Any, session: "FingerprintSession") -> Recipe:
    return _described(intrinsic, definition=intrinsic._defn)


def _reduce_class(cls: Any, session: "FingerprintSession") -> Recipe:
    return _described(cls, class_type=cls.class_type)


def _reduce_class_type(kind: Any, session: "FingerprintSession") -> Recipe:
    """Leave out the type's name, which holds an address."""
    names = "class_name", "struct", "jit_methods", "jit_props", "jit_static_methods"
    return _described(kind, **{name: getattr(kind, name) for name in names})


def _reduce_instance_type(kind: Any, session: "FingerprintSession") -> Recipe:
    return _described(kind, class_type=kind.class_type)


def _reduce_instance(box: Any, session: "FingerprintSession") -> Recipe:
    kind = box._numba_type_
    return Recipe(type(kind), (kind,), {name: getattr(box, name) for name in kind.struct})


def _reduce_list(items: Any, session: "FingerprintSession") -> Recipe:
    return _described(items, type=items._list_type, items=list(items))


def _reduce_dict(pairs: Any, session: "FingerprintSession") -> Recipe:
    return _described(pairs, type=pairs._dict_type, pairs=list(pairs.items()))


_REDUCERS = {
    "Box": _reduce_instance,
    "CFunc": _reduce_callback,
    "ClassInstanceType": _reduce_instance_type,
    "ClassType": _reduce_class_type,
    "CPUDispatcher": _reduce_dispatcher,
    "DUFunc": _reduce_ufunc,
    "GUFunc": _reduce_generalized,
    "JitClassType": _reduce_class,
    "StencilFunc": _reduce_stencil,
    "_Intrinsic": _reduce_intrinsic,
}
# Each type has a serial number.
REVISERS = {"Type": without("_code")}
