"""Implements `open`, which presents a checkpoint of any format as a lazy mapping of arrays."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import islice
from typing import Any, NoReturn, Self

from achar._arrays import backends
from achar._arrays.materialize import Framework
from achar._arrays.slicing import Part, Slice
from achar._errors import LoadError, SaveError
from achar._io import files
from achar._load.renames import MovedNames
from achar._native.archive import Entry

_ROWS_SHOWN = 500


class Archive(Mapping[str, Any]):
    """A read-only mapping from each tensor's names to its values, which `achar.open` makes.

    Each look-up reads and checks the data, and gives a new array in C order on the CPU. Arrays
    outlive the archive. Threads may share it.
    """

    __module__ = "achar"

    # A mapping would compare all of its values.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, file: files.File, *, framework: Framework = "numpy") -> None:
        if framework not in ("numpy", "torch"):
            raise ValueError(f'framework is "numpy" or "torch", not {framework!r}')
        self._framework = framework
        self._resources = ExitStack()
        self._reader = self._resources.enter_context(files.reading(file, is_peek=True))
        self._closed = False

    @cached_property
    def _indexes(self) -> dict[str, int]:
        return self._reader.names()

    @property
    def metadata(self) -> dict[str, Any]:
        """What `save` was given as `metadata`, or what a safetensors file has."""
        return self._reader.metadata()

    @property
    def needs(self) -> list[str]:
        """The classes and functions that a load would import, by their dotted names."""
        if self._reader.pickle_kind == "entries":
            listed = self._reader.manifest().get("needs")
            return list(map(str, listed)) if isinstance(listed, list) else []
        stored, protocol = self._reader.globals()
        names = [(m.decode(errors="replace"), n.decode(errors="replace")) for m, n in stored]
        return sorted({".".join(MovedNames().current(name, protocol)) for name in names})

    def slice(self, name: str) -> Slice:
        """The tensor as something to index, as in `archive.slice("embed.weight")[100:200]`."""
        index = self._indexes[name]
        return Slice(self._readable(index), partial(self._read_parts, index))

    def value(self, path: str = "") -> Any:
        """The plain data at a dotted path in the saved object, even if its classes are gone."""
        from achar._load.inert_tree import value_at

        return value_at(self._reader, path, self._framework)

    def __getitem__(self, name: str) -> Any:
        index = self._indexes[name]
        self._readable(index)
        return backends.read_entry(self._reader, index, self._framework)

    def _readable(self, index: int) -> Entry:
        entry = self._reader.entry(index)
        if entry.member is None:
            raise LoadError(f"{self._reader.label}: the data of {entry.name!r} is absent")
        return entry

    def _read_parts(self, index: int, parts: list[Part], shape: tuple[int, ...]) -> Any:
        """A slice holds this method, and so keeps the archive from closing."""
        return backends.read_parts(self._reader, index, self._framework, parts, shape)

    def __contains__(self, name: object) -> bool:
        return name in self._indexes

    def __iter__(self) -> Iterator[str]:
        return iter(self._indexes)

    def __len__(self) -> int:
        return len(self._indexes)

    def close(self) -> None:
        self._closed = True
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise SaveError(
            f"an Archive is an open file ({self._reader.label}), and cannot be saved or sent. Keep "
            "its path and call achar.open where it is used, or pass it as external=."
        )

    def __repr__(self) -> str:
        state = "closed" if self._closed else f"{self._reader.format}, {len(self)} tensors"
        return f"<achar.Archive {self._reader.label!r}: {state}>"

    def _repr_html_(self) -> str | None:
        """A notebook shows this table. It reads no tensor's data."""
        if self._closed:
            return None
        rows = []
        for name, index in islice(self._indexes.items(), _ROWS_SHOWN):
            entry = self._reader.entry(index)
            size = "absent" if entry.member is None else f"{entry.nbytes:,}"
            rows.append(_row("td", name, entry.dtype, str(entry.shape), size))
        if len(self) > _ROWS_SHOWN:
            rows.append(_row("td", f"and {len(self) - _ROWS_SHOWN:,} more", "", "", ""))
        # These classes keep a notebook from typesetting what lies between two dollar signs.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<caption>{_escaped(self._reader.label)}</caption>"
            f"<thead>{_row('th', 'name', 'dtype', 'shape', 'bytes')}</thead>"
            f"<tbody>{''.join(rows)}</tbody></table>"
        )


def _row(tag: str, *cells: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{_escaped(cell)}</{tag}>' for cell in cells)}</tr>"


def _escaped(text: str) -> str:
    import html

    return html.escape("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text))


def open(file: files.File, *, framework: Framework = "numpy") -> Archive:
    """Opens a checkpoint of any format, running none of its code and reading no tensor yet.

    `file` is a path, a binary file object or an fsspec URL. `framework` is the library whose arrays
    the mapping gives, `"numpy"` or `"torch"`, whichever they were saved from.
    """
    return Archive(file, framework=framework)
