"""Turns the walk's stream into the canonical bytes that a fingerprint hashes."""

from collections.abc import Callable
from typing import Any, final

@final
class Graph:
    """A fingerprint walk's stream, as a graph. `graph.h` lists the kinds of its nodes."""

    def __new__(cls, stream: bytes, tensors: tuple[bytes, ...], /) -> Graph: ...
    def order_sets(self) -> int | None:
        """Order the sets' members, before `encode`. Return a set's node if no order was found."""
    def encode(
        self,
        write: Callable[[memoryview], object],
        digest: Callable[[memoryview], bytes],
        node: int | None = None,
        /,
    ) -> None:
        """Write the canonical bytes, or those from `node` on. No callback may keep its argument."""
    def strings(self, longest: int, /) -> set[str]:
        """Return the strings of up to `longest` bytes, but for names, and keys that could be."""
    def root(self) -> int: ...
    def node(self, index: int, /) -> tuple[str, Any]:
        """Return the node's kind letter, and its bytes or a tuple of its children."""

def read_values(
    layout: tuple[Any, ...], begin: int, size: int, read: Callable[..., Any] | None, /
) -> memoryview | bytes:
    """Return up to `size` bytes of the logical values in C order, valid while their owner lives.

    `layout` is a view's dtype, address, shape, strides, nbytes, conjugate and negative.
    `read` is the `DeviceMemory` of a view on an accelerator.
    """

def threads_for(nbytes: int, /) -> int: ...
