"""Tensors that are one rank's parts of larger ones, and must not pass for the whole."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from achar import _libraries
from achar._arrays.view import View

Names = list[tuple[tuple[str, ...], int]]


class Shard(NamedTuple):
    shape: list[int]
    """Of the whole."""
    offsets: list[int] | None
    """Of the part's first element; `None` if the part is empty, or is one term of a sum."""
    first_rank: int
    """The lowest of those that share the whole. Other ranks may have another of the same name."""


@contextmanager
def at_rest() -> Iterator[None]:
    """While the state is read, models show their shards, and not the copies that they gathered."""
    with ExitStack() as stack:
        for hook in _libraries.imported("state").values():
            if hasattr(hook, "at_rest"):
                stack.enter_context(hook.at_rest())
        yield


def marked(views: list[View], names: Names) -> tuple[Names, dict[str, Any]]:
    """The names, with `@` and its offsets after each shard's, and the manifest's `shards`."""
    readers = [h.shard_of for h in _libraries.imported("state").values() if hasattr(h, "shard_of")]
    names, rows = list(names), []
    for at, view in enumerate(views):
        if shard := next(filter(None, (read(view) for read in readers)), None):
            own, rank = names[at]
            suffix = "part" if shard.offsets is None else ",".join(map(str, shard.offsets))
            names[at] = tuple(f"{name}@{suffix}" for name in own), rank
            rows.append({"tensor": at, **shard._asdict()})
    return names, {"shards": rows} if rows else {}
