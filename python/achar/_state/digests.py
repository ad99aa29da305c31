"""Computes content digests that are equal in every process, to detect changes."""

import marshal
from collections.abc import Callable
from hashlib import blake2b
from types import FunctionType, ModuleType
from typing import Any

from xxhash import xxh3_128, xxh3_128_digest, xxh3_128_hexdigest

from achar import _libraries
from achar._arrays.view import View
from achar._fingerprint.session import FingerprintSession
from achar._fingerprint.tensors import describe, tensors_of
from achar._native.digest import Graph
from achar._native.walk import Global, Walker
from achar._objects import Reducer
from achar._state.inlining import Inlining

Substitutes = tuple[tuple[object, Any], ...]


def digest_of_text(text: str) -> str:
    """Hash text with a cryptographic hash, since it may be a credential."""
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def digest_of_simple(items: list[Any]) -> str:
    """Hash a list of numbers and strings. Version 2 of marshal ignores their identity."""
    return xxh3_128_hexdigest(marshal.dumps(items, 2))


def digest_of_view(view: View) -> str:
    return xxh3_128_hexdigest(describe(tensors_of([view]))[0])


def digest_of(value: object, substitutes: Callable[[], Substitutes] = tuple) -> str:
    """Hash a value like `fingerprint`, but identify code by name and ignore library versions."""
    walker = Walker(_Session(substitutes()))
    stream = walker.dump(value)
    walker.clear_memo()
    graph = Graph(stream, describe(tensors_of(walker.views())))
    graph.order_sets()
    hasher = xxh3_128()
    graph.encode(hasher.update, xxh3_128_digest)
    return hasher.hexdigest()


class _Session(FingerprintSession):
    is_stored = True

    def __init__(self, substitutes: Substitutes) -> None:
        super().__init__(shows_values=False, substitutes=substitutes)
        self.inlining = Inlining()

    def copies(self, module: str) -> bool:
        return False

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        if issubclass(cls, type | FunctionType | ModuleType):
            return (_by_name,)
        hooks = _libraries.of_class(cls, "state")
        quick = (one for hook in hooks for one in getattr(hook, "DIGESTERS", {}).get(cls, ()))
        last = (hook.digester_for(cls) for hook in hooks if hasattr(hook, "digester_for"))
        return (*quick, *super().reducers_for(cls), *filter(None, last))


def _by_name(code: Any, session: object) -> Global:
    return Global("", getattr(code, "__qualname__", code.__name__))
