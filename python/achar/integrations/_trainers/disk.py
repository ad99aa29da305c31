"""Publishes a finished checkpoint atomically, so that a crash leaves all of it or none."""

from pathlib import Path

from achar._checkpoints.folders import LocalFolder


def publish(draft: Path, path: Path) -> None:
    """Flush a file or a folder to disk, then rename it to `path`."""
    written = (str(each.relative_to(draft.parent)) for each in (*draft.rglob("*"), draft))
    LocalFolder(str(draft.parent)).sync(written)
    draft.replace(path)
    LocalFolder(str(path.parent)).sync(())
