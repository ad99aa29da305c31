"""Rebuilds the results of `torch.compile`. Nothing is compiled until it is first called."""

from typing import Any

from torch.nn import Identity, Module

from achar._libraries.torch.internals import compiled as internals


def compiled_callable(target: Any, arguments: dict[str, Any]) -> Any:
    """Apply `torch.compile` to `target`. Every compiled object in a load is made here."""
    return internals.compile_again(target, arguments)


def compiled_blank() -> Module:
    """Return a wrapper for `compiled_fill`, made first so that its inner module can refer to it."""
    return internals.blank_wrapper()


def compiled_fill(wrapper: Module, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, arguments = state
    internals.fill_wrapper(wrapper, attributes, compiled_callable(Identity(), arguments))
