"""`python -m achar resume`: loads a saved main loop and lets it carry on."""

import argparse
import os
import sys
from typing import Any

from achar._checkpoints import Checkpoints
from achar._checkpoints.catalog import Catalog, Checkpoint, retrying
from achar._checkpoints.folders import folder_at
from achar._checkpoints.resuming import resume_from
from achar._checkpoints.script.resuming import Resumer
from achar._errors import CorruptError, Error, LoadError
from achar._io import files, ranks, remote
from achar._load.recovery import imports_of

_DAMAGED, _REFUSED = 1, 2


def main(arguments: argparse.Namespace) -> int:
    arguments.source = files.location_of(arguments.source)
    try:
        if not arguments.trust:
            _list_what_would_run(arguments)
            return _REFUSED
        method = _find_method(_load(arguments), arguments.call)
    except (Error, OSError) as error:
        print(f"achar: {error}", file=sys.stderr)
        return _DAMAGED if isinstance(error, CorruptError) else _REFUSED
    sys.argv = [arguments.source]
    method()
    return 0


def add_to(commands: Any) -> None:
    resume = commands.add_parser("resume", help="load a saved main loop and continue it")
    resume.add_argument("source", metavar="FILE_OR_FOLDER")
    resume.add_argument("--trust", action="store_true", help="run the code in the checkpoint")
    resume.add_argument("--call", default="run", metavar="NAME", help="the method (default: run)")
    resume.add_argument("--step", type=int, help="in a folder, this step and not the newest")
    resume.add_argument("--device", help="where to put tensors, such as cpu")
    resume.set_defaults(main=main)


def _is_folder(source: str) -> bool:
    if not files.is_url(source):
        return os.path.isdir(source)
    with remote.filesystem_of(source) as (filesystem, path):
        return filesystem.isdir(path)


@retrying
def _newest(catalog: Catalog, step: int | None, verify: bool) -> Checkpoint:
    """Return the checkpoint that would be resumed; without `verify`, any with the same layout."""
    found = [each for each in catalog.complete() if step in (None, each.step)]
    if not found:
        wanted = "checkpoint" if step is None else f"step {step}"
        raise LoadError(f"{catalog.folder} has no {wanted}")
    if verify or len({each.ranks is None for each in found}) > 1:
        return next(filter(catalog.is_valid, filter(catalog.is_finite, found)), found[0])
    return found[0]


def _load(arguments: argparse.Namespace) -> Any:
    options: dict[str, Any] = {"trust": True, "code": "saved", "device": arguments.device}
    if not _is_folder(arguments.source):
        return resume_from(arguments.source, Resumer(options))
    catalog = Catalog(folder_at(arguments.source))
    per_rank = _newest(catalog, arguments.step, verify=False).ranks is not None
    resumed = Checkpoints(arguments.source, per_rank=per_rank).resume(arguments.step, **options)
    if resumed is None:
        raise LoadError(f"{catalog.folder} has no checkpoint")
    print(f"achar: resuming at step {resumed[1]}", file=sys.stderr)
    return resumed[0]


def _find_method(obj: object, name: str) -> Any:
    method = getattr(obj, name, None)
    if not callable(method):
        raise LoadError(
            f"the saved {type(obj).__name__} has no method {name!r}; name one with --call"
        )
    return method


def _list_what_would_run(arguments: argparse.Namespace) -> None:
    file: files.File = arguments.source
    if _is_folder(arguments.source):
        catalog = Catalog(folder_at(arguments.source))
        by_rank = _newest(catalog, arguments.step, verify=True).files
        file = catalog.folder.path(by_rank.get(ranks.rank_and_size()[0], by_rank[0]).name)
    with files.reading(file) as reader:
        imports = [".".join(name) for name in imports_of(reader.pickle() or b"N.", reader.label)]
        listed = reader.manifest().get("code")
    items = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
    code = [f"{item.get('kind')} {item.get('name')}" for item in items]
    print(f"{files.label_of(file)} would import and call:")
    print(*(f"  {_printable(name)}" for name in imports or ["nothing"]), sep="\n")
    if code:
        print("and by its own account holds the code of (see `achar info`):")
        print(*(f"  {_printable(name)}" for name in code), sep="\n")
    print(f"achar: pass --trust to load it and call .{arguments.call}()", file=sys.stderr)


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)
