"""Describes cached functions to type checkers.

A checker tells a decorator nothing of `classmethod` or `staticmethod`, so a method is known by the
name of its first parameter. Where that leaves a doubt, a call may have any arguments.
"""

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, Self, TypeVar, overload

from achar._cache.reports import Entries

_P = ParamSpec("_P")
_R_co = TypeVar("_R_co", covariant=True)


class TakesSelf(Protocol[_P, _R_co]):
    def __call__(_, /, self: Any, *args: _P.args, **keywords: _P.kwargs) -> _R_co: ...


class TakesClass(Protocol[_P, _R_co]):
    def __call__(self, /, cls: Any, *args: _P.args, **keywords: _P.kwargs) -> _R_co: ...


class _Wrapper(Protocol[_P, _R_co]):
    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __call__(self, /, *args: _P.args, **keywords: _P.kwargs) -> _R_co: ...

    def entries(self) -> Entries:
        """List this function's results, including those of its earlier versions."""

    def clear(self) -> None:
        """Remove those results."""


class _Unbound(_Wrapper[_P, _R_co], Protocol[_P, _R_co]):
    def explain(self, /, *args: _P.args, **keywords: _P.kwargs) -> list[str]:
        """Say why this call would run, against the nearest entry. For a hit the list is empty."""


class Bound(_Wrapper[_P, _R_co], Protocol[_P, _R_co]):
    def explain(self, obj: Any, /, *args: _P.args, **keywords: _P.kwargs) -> list[str]:
        """Say why this call would run on `obj`."""


class Function(_Unbound[_P, _R_co], Protocol[_P, _R_co]):
    @overload
    def __get__(self, obj: None, cls: type, /) -> Self: ...

    @overload
    def __get__(self, obj: object, cls: type, /) -> _Unbound[..., _R_co]: ...


class Method(_Unbound[..., _R_co], Protocol[_P, _R_co]):
    @overload
    def __get__(self, obj: None, cls: type, /) -> Self: ...

    @overload
    def __get__(self, obj: object, cls: type, /) -> Bound[_P, _R_co]: ...


class ClassMethod(_Unbound[..., _R_co], Protocol[_P, _R_co]):
    def __get__(self, obj: object, cls: type, /) -> Bound[_P, _R_co]: ...
