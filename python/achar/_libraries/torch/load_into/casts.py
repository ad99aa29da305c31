"""Finds the values in a file that casting to a module's dtypes would overflow or truncate."""

from collections.abc import Iterable

import torch
from torch import Tensor

from achar._arrays.filling import pieces_of
from achar._libraries.torch.arrays import torch_dtype
from achar._libraries.torch.load_into.filling import Deferred, Form
from achar._native.archive import Reader


def describe_loss(reader: Reader, saved: Deferred, live: Deferred) -> str | None:
    """Describe the first value of `saved` that the dtype of `live` cannot hold, if any."""
    if type(saved.form) is not Form or saved.form.kind == "quantized":
        return None
    # Reading any other live entry runs the module's code, and its loading method may not cast.
    if type(live.source) is not int or (target := live.read()).is_quantized:
        return None
    pieces: Iterable[Tensor]
    if saved.stored is None:
        value = saved.read()
        if value.is_sparse:
            value = value.coalesce()
        pieces = [value.values() if saved.form.kind == "sparse" else value.to_dense()]
    elif _always_fits(torch_dtype(reader.entry(saved.stored.index)), target.dtype):
        return None
    else:
        pieces = (piece for _, piece in pieces_of(reader, saved.stored.index, library="torch"))
    for piece in pieces:
        if not _always_fits(piece.dtype, target.dtype) and len(lost := _lost(piece, target.dtype)):
            return f"has {lost[0].item()}, and is {target.dtype} in the module"
    return None


def _always_fits(saved: torch.dtype, live: torch.dtype) -> bool:
    # Most float8 types have no infinity.
    are_floats = saved.is_floating_point and live.is_floating_point and live.itemsize > 1
    return saved == live or (are_floats and torch.finfo(saved).max <= torch.finfo(live).max)


def _lost(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the values that a cast to `dtype` changes by more than floating-point rounding."""
    if values.is_complex():
        parts = torch.view_as_real(values.resolve_conj())
        if dtype.is_complex:
            return _lost(parts, dtype.to_real())
        return values[parts[..., 1] != 0] if parts[..., 1].any() else _lost(parts[..., 0], dtype)
    if not (dtype.is_floating_point or dtype.is_complex):
        cast = values.to(dtype)
        # The sign catches what wraps around and back, as 200 does between uint8 and int8.
        changed = (cast.to(values.dtype) != values) | ((cast.float() < 0) != (values.float() < 0))
        return values[changed] if changed.any() else torch.empty(0, device="cpu")
    # torch computes little with float8 and the wider unsigned types.
    values = values if values.dtype is torch.float64 else values.float()
    limits = torch.finfo(dtype)
    large = values[values.abs() > limits.max].double()
    cast = large.to(dtype.to_real()).double()
    # Some float8 types saturate rather than become infinite.
    saturates = large.abs() > limits.max * (1 + limits.eps)
    return large[(cast != large) & (saturates | ~cast.isfinite())]
