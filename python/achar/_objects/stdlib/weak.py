"""Reducers for weak references and containers. A target that nothing else holds is lost."""

import gc
import weakref
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Named, Recipe
from achar._objects import Reducer
from achar._objects.stdlib.fresh import base_in, remade

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_PROXY = Global("weakref", "proxy")
_DEAD = Global("achar._rebuild", "std_dead_reference")

_ATOMS = (int, float, str, bytes)
_DEFINITIONS = (type, FunctionType, ModuleType)
_INTERNAL = ("data", "_remove", "_pending_removals", "_iterating", "_dirty_len")


def _reduce_reference(reference: Any, session: "Session") -> Any:
    target = weakref.ref.__call__(reference)
    if target is None:
        return Recipe(_DEAD, (False,))
    callback = vars(weakref.ref)["__callback__"].__get__(reference)
    arguments = Named("<referent>", target), Named("__callback__", callback)
    return remade(reference, weakref.ref, arguments)


def _reduce_weak_method(reference: Any, session: "Session") -> Recipe:
    method = reference()
    if method is None:
        return Recipe(_DEAD, (False,))
    internal = ("_func_ref", "_meth_type", "_alive")
    return remade(reference, weakref.WeakMethod, (Named("<referent>", method),), internal=internal)


def _reduce_proxy(proxy: Any, session: "Session") -> Any:
    try:
        # A proxy exposes its target only as a bound method's `__self__`, or in a class's MRO.
        target = proxy.__mro__[0] if isinstance(proxy, type) else proxy.__sizeof__.__self__
    except ReferenceError:
        return Recipe(_DEAD, (True,))
    # The standard pickler writes the target in place of the proxy, and programs rely on that.
    if session.is_pickle and not _is_kept_alive(target, session):
        return Named(None, target)
    return Recipe(_PROXY, (Named(None, target),))


def _is_kept_alive(target: object, session: "Session") -> bool:
    """Whether strong references lead to `target` from the object being pickled."""
    reached = session.scratch.for_object(_reachable, session.root, lambda: _reachable(session.root))
    return issubclass(type(target), _DEFINITIONS) or id(target) in reached


def _reachable(root: object) -> dict[int, object]:
    reached, pending = {id(root): root}, [root]
    while pending:
        for part in gc.get_referents(pending.pop()):
            is_leaf = type(part) in _ATOMS or issubclass(type(part), _DEFINITIONS)
            if not is_leaf and id(part) not in reached:
                reached[id(part)] = part
                pending.append(part)
    return reached


def _reduce_weak_dict(mapping: Any, session: "Session") -> Recipe:
    pairs = iter(list(mapping.items()))
    return remade(mapping, base_in(mapping, "weakref"), internal=_INTERNAL, pairs=pairs)


def _reduce_weak_set(members: Any, session: "Session") -> Recipe:
    return remade(members, weakref.WeakSet, internal=_INTERNAL, contents=set(members))


RULES: dict[str, Reducer] = {
    "_weakrefset.WeakSet": _reduce_weak_set,
    "weakref.CallableProxyType": _reduce_proxy,
    "weakref.ProxyType": _reduce_proxy,
    "weakref.ReferenceType": _reduce_reference,
    "weakref.WeakKeyDictionary": _reduce_weak_dict,
    "weakref.WeakMethod": _reduce_weak_method,
    "weakref.WeakValueDictionary": _reduce_weak_dict,
}
