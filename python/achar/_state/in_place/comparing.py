"""Checks whether a live object equals its saved form, so that it needs no rebuilding or trust."""

from typing import Any

from achar._arrays.filling import has_type_of, pieces_of
from achar._arrays.view import View
from achar._errors import SaveError
from achar._io.references import Reference, difference
from achar._load.inert_tree import Stored
from achar._native.archive import Reader
from achar._native.walk import Walker
from achar._objects.walk.session import ArchiveSession
from achar._state.classify import kind_of_class
from achar._state.digests import digest_of_view
from achar._state.in_place import terms
from achar._state.in_place.terms import Symbol, Term


def is_unchanged(reader: Reader, saved: Any, live: Any) -> bool:
    """Pickle `live` in memory, and compare its terms with the saved ones."""
    session = ArchiveSession()
    session.is_checkpoint = True
    walker = Walker(session)
    try:
        stream = walker.dump(live)
    except SaveError:
        return False
    pending, seen = [(saved, terms.read(stream, reader.label, walker.views()))], set()
    while pending:
        was, now = pending.pop()
        if (id(was), id(now)) in seen:
            continue
        seen.add((id(was), id(now)))
        if type(was) is Stored and type(now) is View:
            is_same = has_values_of(reader, was.index, now)
        elif type(was) is not type(now):
            is_same = False
        elif type(was) is Symbol or terms.maker_of(was) == "cls_begin":
            is_same = terms.class_name(was) == terms.class_name(now)
        elif terms.maker_of(was) == terms.maker_of(now) == "file_checked":
            is_same = not difference(now.args[0], Reference(*was.args))
        elif type(was) in (Term, dict, list, tuple):
            parts = terms.parts_of(was), terms.parts_of(now)
            is_same = len(parts[0]) == len(parts[1])
            pending += zip(*parts, strict=False)
        else:
            is_same = was == now or (was != was and now != now)
        if not is_same:
            return False
    return True


def has_values_of(reader: Reader, index: int, view: View) -> bool:
    entry = reader.entry(index)
    if view.shape != entry.shape or not has_type_of(view, entry):
        return False

    def live(place: tuple[slice, ...]) -> Any:
        values = view.owner[place] if place else view.owner
        return values if view.device == "cpu" else values.cpu()  # A digest includes the device.

    return all(
        _digest(values) == _digest(live(place))
        for place, values in pieces_of(reader, index, library=view.kind)
    )


def _digest(array: Any) -> str:
    kind: Any = kind_of_class(type(array))
    return digest_of_view(kind.view(array))
