"""Giving a finished checkpoint its name, so that a crash leaves all of it or none."""

from pathlib import Path

from achar._checkpoints.folders import LocalFolder


def publish(draft: Path, path: Path) -> None:
    """Renames a file or a folder once the disk has all of it."""
    written = (str(each.relative_to(draft.parent)) for each in (*draft.rglob("*"), draft))
    LocalFolder(str(draft.parent)).sync(written)
    draft.replace(path)
    LocalFolder(str(path.parent)).sync(())
