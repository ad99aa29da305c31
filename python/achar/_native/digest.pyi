"""From the walk's stream to the bytes that a fingerprint is taken of."""

from collections.abc import Callable
from typing import Any, final

@final
class Graph:
    """What a fingerprint's walk wrote, as inert nodes. `graph.h` lists their kinds."""

    def __new__(cls, stream: bytes, tensors: tuple[bytes, ...], /) -> Graph: ...
    def order_sets(self) -> int | None:
        """Must precede `encode`. Returns the node of a set if no order was found for it."""
    def encode(
        self, write: Callable[[memoryview], object], digest: Callable[[memoryview], bytes], /
    ) -> None:
        """Writes the canonical bytes. Neither function may keep the memory that it is shown."""
    def root(self) -> int: ...
    def node(self, index: int, /) -> tuple[str, Any]:
        """Its kind's letter, and its bytes or a tuple of its children."""

def read_values(
    layout: tuple[Any, ...], begin: int, size: int, read: Callable[[int, int], Any] | None, /
) -> memoryview | bytes:
    """Up to `size` bytes of the logical values in C order, valid while their owner lives.

    `layout` is a view's dtype, address, shape, strides, nbytes, conjugate and negative.
    `read(address, size)` fetches an accelerator's memory.
    """

def threads_for(nbytes: int, /) -> int: ...
