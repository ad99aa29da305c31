"""Defines `save`. `prepare` pickles the object, and `write` then reads only tensor data."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict

from achar._arrays.view import relocate
from achar._errors import ArgumentError
from achar._io import files
from achar._io.progress import quiet_report, reporting
from achar._native.archive import Pages, Plan, load_zstd
from achar._save import pending
from achar._save.collect import Pickled, pickle_for_archive
from achar._save.manifest import describe_save, encode

NEWEST_TESTED_PYTHON = 3, 15

Compress = bool | Literal["floats"]


class SaveOptions(TypedDict, total=False):
    """The options of `save`, for the functions that pass them on."""

    durable: bool
    compress: Compress
    metadata: Mapping[str, Any] | None
    external: Mapping[str, object] | None
    by_value: bool
    grads: bool
    compile_cache: bool
    progress: bool


class Prepared:
    """An archive that is ready to be written. Until a snapshot, it borrows the tensors' memory."""

    def __init__(self, plan: Plan, *, durable: bool, compress: Compress, progress: bool) -> None:
        self._plan = plan
        self._durable, self._compress, self._progress = durable, compress, progress

    def snapshot(self, pages: Pages) -> None:
        """Copy the tensors' data to `pages`, which are in use until `close`."""
        self._plan.snapshot(pages, quiet_report())

    def scan(self, indexes: tuple[int, ...]) -> bytes:
        """Look for infinities and NaNs in these tensors, as `Plan.scan` describes."""
        return self._plan.scan(indexes, quiet_report())

    def amend(self, old: bytes, new: bytes) -> None:
        """Replace a piece of the manifest's text with another of the same length."""
        self._plan.amend(old, new)

    def write(self, file: files.File) -> None:
        """Write the archive, after any earlier save to `file` that is still in the background."""
        pending.wait(file)
        label = files.label_of(file)
        with (
            reporting(self._progress, "save") as report,
            files.writing(file, self._plan.nbytes, self._durable) as target,
        ):
            self._plan.write(target, label, self._compress, self._durable, report)

    def close(self) -> None:
        """Release the tensors or the pages now, even if a traceback keeps this object alive."""
        del self._plan


def prepare(
    obj: object,
    *,
    durable: bool = True,
    compress: Compress = False,
    metadata: Mapping[str, Any] | None = None,
    progress: bool = False,
    manifest: Mapping[str, Any] | None = None,
    attachments: Mapping[str, bytes] | None = None,
    make: Callable[..., Prepared] = Prepared,
    **walk_options: Any,
) -> Prepared:
    """Pickle `obj`, unless it is `Pickled`. `manifest` and `attachments` add to the archive."""
    described, compress = describe_save(metadata), checked_compress(compress)
    pickled = obj if type(obj) is Pickled else pickle_for_archive(obj, **walk_options)
    if "code" in pickled.manifest and sys.version_info[:2] > NEWEST_TESTED_PYTHON:
        from achar._save.proof import prove

        prove(pickled.definitions, prepare)
    views, memories = relocate(pickled.views)
    plan = Plan(
        views,
        pickled.names,
        memories,
        pickled.stream,
        pickled.module_data,
        {**pickled.attachments, **(attachments or {})},
        encode({**described, **pickled.manifest, **(manifest or {})}),
    )
    return make(plan, durable=durable, compress=compress, progress=progress)


def checked_compress(compress: object) -> Compress:
    """Raise before any work is done if a save cannot compress in this way."""
    if compress == "floats":
        load_zstd()
        return "floats"
    if compress not in (False, True, None):
        raise ArgumentError(f"compress must be False, True or 'floats', not {compress!r}")
    return bool(compress)


def check_target(file: files.File) -> None:
    """Raise before any work is done if an archive cannot be written to `file`."""
    location = files.location_of(file)
    if location is None:
        files.check_binary(file, "write")
    elif location.lower().endswith(".safetensors"):
        raise ArgumentError(
            f"{files.label_of(file)}: achar.save writes an .npz archive, whatever the suffix. "
            "For a safetensors file of the weights, use achar.export."
        )


def save(
    obj: object,
    file: files.File,
    *,
    durable: bool = True,
    compress: Compress = False,
    metadata: Mapping[str, Any] | None = None,
    external: Mapping[str, object] | None = None,
    by_value: bool = True,
    grads: bool = False,
    compile_cache: bool = False,
    progress: bool = False,
) -> None:
    """Save `obj`, with its tensors, state and code, as one archive that is a valid `.npz`.

    Args:
        obj: Anything; what cannot be saved raises `SaveError` with the path to it.
        file: A path (no suffix is added), a binary file object or an fsspec URL. A path or a URL
            is replaced atomically.
        durable: Whether to wait until the disk has the file.
        compress: `True` deflates the members. `"floats"` is much faster and makes weights smaller,
            but then only achar can read the tensors.
        metadata: JSON data for `Archive.metadata`.
        external: Objects to leave out, each by the name under which `load` is to be given it.
        by_value: If false, whatever would store code raises `SaveError`.
        grads: Whether to keep each tensor's `.grad`.
        compile_cache: Whether to keep what `torch.compile` has compiled.
        progress: Whether to show a bar on standard error.
    """
    check_target(file)
    prepare(
        obj,
        durable=durable,
        compress=compress,
        metadata=metadata,
        external=external,
        by_value=by_value,
        grads=grads,
        compile_cache=compile_cache,
        progress=progress,
    ).write(file)
