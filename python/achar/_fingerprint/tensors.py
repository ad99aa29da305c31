"""Hashes tensors and arrays by library, dtype, shape, device type and values in C order."""

import math
from collections.abc import Callable
from itertools import islice
from typing import Any

from xxhash import xxh3_128_digest

from achar import _libraries
from achar._arrays.view import View, relocate
from achar._io.threads import in_parallel
from achar._native.digest import read_values, threads_for

# Each piece is hashed alone, so that threads can share a tensor. Its size is part of the digest.
_PIECE_BYTES = 4 << 20


class Tensor:
    """Reads a view's values in pieces."""

    def __init__(self, view: View, read: Callable[..., Any] | None) -> None:
        self.view, self._read = view, read
        self.layout = (
            *(view.dtype, view.address, view.shape, view.strides, view.nbytes),
            *(view.conjugate, view.negative),
        )
        self._element_size = view.nbytes and view.nbytes // math.prod(view.shape)
        step = _PIECE_BYTES - _PIECE_BYTES % (self._element_size or 1) or self._element_size
        self.starts = range(0, view.nbytes, step)

    def facts(self) -> dict[str, object]:
        """Return what is hashed besides the values."""
        view, device = self.view, self.view.device.partition(":")[0]
        return {"library": view.kind, "dtype": view.dtype, "shape": view.shape, "device": device}

    def heading(self) -> bytes:
        return " ".join(map(str, self.facts().values())).encode() + b"\n"

    def piece(self, start: int) -> Any:
        values = read_values(self.layout, start, self.starts.step, self._read)
        # A dtype with a plain name has no padding bytes.
        if self.view.kind == "torch" or self.view.dtype.isidentifier():
            return values
        import numpy as np

        mask = _libraries.hook("numpy", "arrays").bytes_in_use(self.view.owner.dtype)
        return values if mask.all() else np.frombuffer(values, "u1").reshape(-1, len(mask)) & mask

    def count_differences(self, other: "Tensor") -> int:
        """Count the elements that differ bitwise from `other`, of the same dtype and shape."""
        import numpy as np

        def elements(tensor: Tensor, start: int) -> Any:
            return np.frombuffer(tensor.piece(start), f"V{self._element_size}")

        unequal = (elements(self, start) != elements(other, start) for start in self.starts)
        return sum(int(np.count_nonzero(piece)) for piece in unequal)


def tensors_of(views: list[View]) -> list[Tensor]:
    """Return a `Tensor` for each view. Identical views share one, so they are read once.

    src/tensor/ties.c matches a table's entries. This compares live addresses, across owners.
    """
    views, memories = relocate(views)
    distinct: dict[object, Tensor] = {}
    tensors = (Tensor(view, memories.get(view.device)) for view in views)
    return [distinct.setdefault((t.view.kind, t.view.device, t.layout), t) for t in tensors]


def describe(tensors: list[Tensor]) -> tuple[bytes, ...]:
    """Return for each tensor a line of text, followed by the digest of each piece of its values."""
    distinct = dict.fromkeys(tensors)
    pieces = [(tensor, start) for tensor in distinct for start in tensor.starts]
    digests = iter(_digests(pieces, threads_for(sum(tensor.view.nbytes for tensor in distinct))))
    described = {
        one: one.heading() + b"".join(islice(digests, len(one.starts))) for one in distinct
    }
    return tuple(described[tensor] for tensor in tensors)


def _digests(pieces: list[tuple[Tensor, int]], threads: int) -> list[bytes]:
    """Hash on Python's threads: `achar_parallel_for` cannot call xxhash, which C does not link."""

    def digests_of(share: list[tuple[Tensor, int]]) -> list[bytes]:
        return [xxh3_128_digest(tensor.piece(start)) for tensor, start in share]

    if threads == 1:
        return digests_of(pieces)
    step = math.ceil(len(pieces) / (4 * threads))
    shares = [pieces[start : start + step] for start in range(0, len(pieces), step)]
    return [digest for share in in_parallel(digests_of, shares, threads) for digest in share]
