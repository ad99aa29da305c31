"""Describes the tensors that `external=` leaves out of a file, so that a load can check them."""

import math
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

from xxhash import xxh3_128

from achar import _libraries
from achar._arrays.view import View, relocate
from achar._errors import CorruptError, LoadError
from achar._io.references import PIECE_BYTES, Allowance, sampled
from achar._native.digest import read_values

MANIFEST_KEY = "external"

_ALLOWED_BYTES = 1 << 30
_DEEPEST = 8

_of_mapped: dict[object, str] = {}
"""The digests of arrays over read-only files, which are not read again at every save."""


class _Part(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    view: View | None
    """`None` if the values cannot be read as bytes, as on the meta device."""


def describe(external: Mapping[str, object]) -> dict[str, list[list[Any]]]:
    """Return, for each value that has tensors, their names, types, shapes, strides and digests."""
    allowance, described = Allowance(_ALLOWED_BYTES), {}
    for name, value in external.items():
        rows = []
        for part in _parts_of(value, ""):
            stride = allowance.stride_for(part.view.nbytes if part.view else 0)
            rows.append([part.name, part.dtype, part.shape, stride, _digest_of(part.view, stride)])
        if rows:
            described[name] = rows
    return described


def check(manifest: Mapping[str, Any], external: Mapping[str, object]) -> None:
    """Raise unless each value has the tensors that the save left out under its name."""
    for name, value in external.items():
        if value is not None and (fault := difference(manifest, name, value)):
            raise LoadError(
                f"external[{name!r}] is not what the save left out: {fault}. Pass the original; or "
                "pass None, and put another in its place after the load."
            )


def difference(manifest: Mapping[str, Any], name: str, value: object) -> str | None:
    """Describe the first difference. Parts pair by position, since wrappers change their names."""
    try:
        rows = manifest.get(MANIFEST_KEY, {}).get(name, [])
        saved = [
            (f"{row[0]:.200}", row[1], tuple(row[2]), max(1, int(row[3])), row[4]) for row in rows
        ]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CorruptError(f"the manifest describes external[{name!r}] wrongly") from error
    for row, part in zip_longest(saved, _parts_of(value, "") if saved else ()):
        if row is None or part is None:
            return (
                f"it has {'more' if row is None else 'fewer'} than the {len(saved)} tensor(s) saved"
            )
        label, dtype, shape, stride, digest = row
        label = label or "it"
        if (dtype, shape) != (part.dtype, part.shape):
            return f"{label} is {part.dtype} {list(part.shape)}, and was {dtype} {list(shape)}"
        if digest and _digest_of(part.view, stride) not in (None, digest):
            return f"{label} has other values"
    return None


def _parts_of(value: Any, name: str, depth: int = 0) -> Iterator[_Part]:
    hooks = _libraries.of_class(type(value), "export")
    members = hooks[0].members_of(value) if hooks else None
    if members is None and issubclass(type(value), dict):
        members = dict(sorted(item for item in value.items() if type(item[0]) is str))
    if members is not None:
        for key, member in members.items() if depth < _DEEPEST else ():
            yield from _parts_of(member, f"{name}.{key.lstrip('.')}".lstrip("."), depth + 1)
    elif hooks:
        if form := hooks[0].form_of(value):
            yield _Part(name, form[0], form[1], hooks[0].view_of(value))
    elif hasattr(type(value), "__array__") and hasattr(type(value), "__dlpack__"):
        import numpy as np

        array = np.asarray(value)
        # A record's padding is arbitrary, and objects are only addresses.
        is_plain = not array.dtype.hasobject and array.dtype.names is None
        view = _libraries.hook("numpy", "reducers").plain_view(array) if is_plain else None
        yield _Part(name, array.dtype.name, array.shape, view)


def _digest_of(view: View | None, stride: int) -> str | None:
    if view is None or not view.nbytes:
        return None
    key = view.kind == "numpy" and _libraries.hook("numpy", "mapped").identity_of(view.owner)
    if not key:
        return _read_digest(view, stride)
    if (key, stride) not in _of_mapped:
        _of_mapped[key, stride] = _read_digest(view, stride)
    return _of_mapped[key, stride]


def _read_digest(view: View, stride: int) -> str:
    (view,), memories = relocate([view])
    item = view.nbytes // math.prod(view.shape)
    step = max(PIECE_BYTES - PIECE_BYTES % item, item)
    layout = view.dtype, view.address, view.shape, view.strides, view.nbytes
    flags, digest = (view.conjugate, view.negative), xxh3_128()
    for start in sampled(range(0, view.nbytes, step), stride):
        digest.update(read_values((*layout, *flags), start, step, memories.get(view.device)))
    return digest.hexdigest()
