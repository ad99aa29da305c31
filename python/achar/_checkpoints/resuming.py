"""Loading one checkpoint file, with the state of the process that goes with it."""

import json
import warnings
from typing import Any

from achar import _files, _random_state
from achar._checkpoints.catalog import MANIFEST_KEY
from achar._checkpoints.settings import changes_since
from achar._errors import CorruptError
from achar._load import load_from
from achar._progress import quiet_report

GENERATORS = "generators"
"""The attachment that holds the global generators, as JSON."""


def resume_from(file: _files.File, load_options: dict[str, Any]) -> Any:
    """The file's object. The global generators are restored last, since loading may draw."""
    with _files.reading(file) as reader:
        if load_options.get("mmap"):
            reader.verify(quiet_report())
        generators = reader.attachment(GENERATORS)
        notes = reader.manifest().get(MANIFEST_KEY, {})
        obj = load_from(reader, **load_options)
    if changes := changes_since(notes.get("settings", {})):
        warnings.warn(
            f"results may differ from an unbroken run's: {'; '.join(changes)}", stacklevel=3
        )
    if generators is not None:
        _restore(generators, _files.label_of(file))
    return obj


def _restore(generators: bytes, label: str) -> None:
    try:
        state = json.loads(generators)
        if (saver := state["rank"]) == (rank := _random_state.current_rank()):
            _random_state.restore(state)
            return
    except (KeyError, TypeError, ValueError) as error:
        raise CorruptError(f"{label}: its generators cannot be restored: {error!r}") from error
    warnings.warn(
        f"rank {saver} saved {label}, so rank {rank} keeps its own random generators. "
        "With Checkpoints(per_rank=True) every rank gets its own back.",
        stacklevel=4,
    )
