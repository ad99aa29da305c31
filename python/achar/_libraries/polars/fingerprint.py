"""Fingerprints the frames and series of Polars by type and cells, and not by chunks or flags."""

from typing import TYPE_CHECKING, Any

import polars as pl

from achar._native.walk import Named, Recipe
from achar._objects.attributes import instance_dict

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> "Reducer | None":
    if issubclass(cls, pl.DataFrame):
        return _reduce_frame
    return _reduce_series if issubclass(cls, pl.Series) else None


def _reduce_frame(frame: Any, session: "Session") -> Recipe:
    columns = (Named(column.name, _column(column)) for column in frame.get_columns())
    return Recipe(type(frame), (frame.height, *columns), _added(frame, "_df"))


def _reduce_series(series: Any, session: "Session") -> Recipe:
    return Recipe(type(series), (Named(None, _column(series)),), _added(series, "_s"))


def _added(obj: object, own: str) -> dict[str, Any] | None:
    return {name: value for name, value in instance_dict(obj).items() if name != own} or None


def _column(series: Any) -> tuple[Any, ...]:
    return (
        Named("name", series.name),
        Named("dtype", repr(series.dtype)),
        Named(None, _cells(series)),
    )


def _cells(series: Any) -> tuple[Any, ...]:
    """Return the count of cells, which of them are null, and what is in the others."""
    nulls = series.is_null().to_numpy() if series.null_count() else None
    return len(series), Named("nulls", nulls), Named(None, _contents(series.drop_nulls()))


def _contents(series: Any) -> Any:
    dtype = series.dtype
    if dtype == pl.Enum:
        return dtype.categories.to_list(), series.to_physical().to_numpy()
    if series.is_empty():
        return None
    if dtype == pl.Struct:
        return tuple(Named(field.name, _cells(field)) for field in series.struct.unnest())
    if dtype == pl.Array:
        series = series.arr.to_list()
    if dtype in (pl.Array, pl.List):
        lengths = series.list.len()
        members = series.filter(lengths > 0).explode()
        return lengths.to_numpy(), _cells(members)
    if dtype in (pl.String, pl.Categorical):
        text = series.cast(pl.String)
        return text.str.len_bytes().to_numpy(), text.str.join("").item()
    physical = series.to_physical()
    is_narrow = physical.dtype.is_numeric() and "128" not in str(physical.dtype)
    return physical.to_numpy() if is_narrow or dtype == pl.Boolean else physical.to_list()
