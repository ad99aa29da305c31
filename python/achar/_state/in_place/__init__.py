"""Restores what an ordinary `save` wrote into an existing object, for `Checkpoints.restore`."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from achar._arrays import externals
from achar._errors import LoadError, printable
from achar._io.progress import reporting
from achar._load.api import parse_options
from achar._load.inert_tree import Stored
from achar._load.recovery import error_text
from achar._native.archive import Reader
from achar._objects.attributes import attributes_of
from achar._state import kinds
from achar._state.capture import CHANGES
from achar._state.in_place import terms
from achar._state.in_place.building import Builder
from achar._state.in_place.matching import Matching
from achar._state.in_place.pairs import WHOLE, Call, Step
from achar._state.in_place.terms import Kept
from achar._state.kinds import CONTENTS, SIMPLE, Parts
from achar._state.writes import Write, Writes

_MOST_FAULTS = 50


def restore_into(
    obj: object,
    reader: Reader,
    *,
    trust: bool | Iterable[Any] = False,
    code: Literal["auto", "current", "saved"] = "auto",
    external: Mapping[str, Any] | None = None,
    mmap: bool = False,
    device: Any = None,
    rename: Mapping[str, str] | None = None,
    progress: bool = False,
) -> None:
    """Restore `obj` in place. The options are `load`'s, and apply to values that are rebuilt."""
    trusted, moves, context = parse_options(trust, code, external, device, rename)
    if reader.attachment(CHANGES) is not None:
        raise LoadError(
            f"{reader.label} was written by achar.Run, which restores it when its script starts "
            "again. achar.load_into(model, path) takes the weights alone."
        )
    externals.check(reader.manifest(), context.external)
    stream = reader.pickle() or b"N."
    saved = terms.read(stream, reader.label, [Stored(index) for index in range(len(reader))])
    matching = Matching(reader, moves)
    try:
        root = matching.run(saved, obj)
        _raise_faults(matching)
        builder = Builder(matching, moves, trusted)
        builder.scan(root, "the object")
        for step in matching.steps:
            for name, node in _named_nodes(step):
                builder.scan(node, name)
        builder.check_trust()
        builder.arrays = matching.arrays.make(builder.arrays, device, mmap=mmap)
        with context.activated():
            builder.policy.begin(len(stream))
            try:
                _check_root(matching, builder.build(root), obj)
                # Reversed, so that an object's own loading method runs after those of its parts.
                writes = [_built(step, builder, matching) for step in reversed(matching.steps)]
            finally:
                builder.policy.end()
        _raise_faults(matching)
    except (LoadError, MemoryError, OSError, Warning):
        raise
    except Exception as error:
        raise LoadError(
            f"{reader.label} cannot be put into this object, which is unchanged "
            f"({error_text(error)})"
        ) from error
    # Verify the entire file, so that every rank skips the same damaged steps.
    with reporting(progress, "restore") as report:
        reader.verify(report)
    Writes(reader, writes, is_verified=True).apply()


def _named_nodes(step: Step) -> Iterable[tuple[str, Any]]:
    for key, node in step.parts.items():
        for inner, part in node.items() if key == CONTENTS and type(node) is dict else ():
            if type(inner) is str and type(part) not in SIMPLE:
                yield f"{step.name}.{inner:.200}".lstrip("."), part
        name = f"{step.name}.{key:.200}".lstrip(".") if type(key) is str else step.name
        yield name or "the object", node


def _built(step: Step, builder: Builder, matching: Matching) -> Write:
    live, kind = step.live, step.kind
    changed: Parts = {key: builder.build(node) for key, node in step.parts.items()}
    if WHOLE in changed:
        whole = changed.pop(WHOLE)
        if type(whole) is not type(live):
            was, now = type(whole).__name__, type(live).__name__
            matching.fault(step.name, f"is a {was} in the checkpoint and a {now} here")
            return Write(live, kinds.LEFT_ALONE, step.name, [], {})
        changed = kind.parts(whole)
        changed.pop("__class__", None)
        if kind.is_always_saved:  # A generator checks a state only when it is set, so try a copy.
            kind.assign(copy.deepcopy(live), list(kind.parts(live)), changed)
    keys = [*kinds.INSTANCE.parts(live), CONTENTS]
    held, given = attributes_of(live), changed.get(CONTENTS)
    new = [key for key, node in step.parts.items() if type(key) is str and type(node) is not Kept]
    if type(kind) is Call and type(given) is dict:  # Most loaders just assign the dict's items.
        new = [key for key, value in given.items() if type(key) is str and callable(value)]
    builder.check_attributes(live, (key for key in new if key not in held))
    return Write(live, kind, step.name, keys, changed)


def _check_root(matching: Matching, value: Any, live: Any, name: str = "") -> None:
    """Report a root, or an item of a root tuple, that would be replaced: nothing can rebind it."""
    if isinstance(live, tuple) and type(value) is type(live) and len(value) == len(live):
        for at, (item, old) in enumerate(zip(value, live, strict=True)):
            _check_root(matching, item, old, f"{name}[{at}]")
    elif not (value is live or (type(value) is type(live) in SIMPLE and value == live)):
        matching.fault(name, "cannot be changed in place to what was saved. Keep it in a dict")


def _raise_faults(matching: Matching) -> None:
    if faults := list(dict.fromkeys(matching.faults)):
        more = [f"and {len(faults) - _MOST_FAULTS} more"] if len(faults) > _MOST_FAULTS else []
        heading = f"{matching.reader.label} does not fit the object, which is unchanged:"
        advice = "resume() builds the saved object anew, and load_into takes weights alone."
        lines = map(printable, faults[:_MOST_FAULTS])
        raise LoadError("\n  ".join([heading, *lines, *more]) + f"\n{advice}")
