"""Replaces a trainer's files and folders, so that a crash leaves all of a checkpoint or none."""

import errno
import os
import shutil
from pathlib import Path

from achar._checkpoints.folders import LocalFolder
from achar._native.archive import replace_file

# gcsfuse gives EMFILE for a folder.
_CANNOT_RENAME = (errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EXDEV, errno.EMFILE)


def drop_link(path: str | Path) -> None:
    """Remove a symlink such as `last.ckpt`, through which a save would replace another step."""
    if os.path.islink(path):
        os.unlink(path)


def write(path: Path, data: bytes) -> None:
    LocalFolder(str(path.parent)).prepare("")
    drop_link(path)
    replace_file(str(path), data)


def sync(folder: Path) -> None:
    LocalFolder(str(folder)).sync(str(each.relative_to(folder)) for each in folder.rglob("*"))


def move(source: Path, target: Path, last: str) -> None:
    """Rename a file or a folder, or else copy it. An unfinished folder lacks the file `last`."""
    try:
        source.rename(target)
    except OSError as error:
        if error.errno not in _CANNOT_RENAME:
            raise
        _copy(source, target, last)
        if source.is_dir():
            (source / last).unlink(missing_ok=True)
            shutil.rmtree(source)
        else:
            source.unlink()
    LocalFolder(str(target.parent)).sync(())


def _copy(source: Path, target: Path, last: str) -> None:
    if not source.is_dir():
        shutil.copyfile(source, target)
        LocalFolder(str(target.parent)).sync([target.name])
        return
    target.mkdir(exist_ok=True)
    for each in sorted(source.iterdir(), key=lambda each: each.name == last):
        _copy(each, target / each.name, last)
