"""Writes the JSON index that joins the shards in several archives into full tensors."""

import json
import secrets
from pathlib import Path
from typing import Any

from achar._io.files import reading
from achar._native.archive import replace_file


def write_index(path: Path, files: list[str], **contents: Any) -> None:
    """Replace `path` atomically. The archives are in the same folder."""
    index = {"format": "achar-distributed", "version": 1, "files": files, **contents}
    draft = path.with_name(f"index-{secrets.token_hex(8)}.json")
    text = json.dumps(index).encode()
    try:
        replace_file(str(draft), text)
        # Opening it checks that every archive is visible and that no tensor lacks a shard.
        with reading(draft, is_peek=True):
            replace_file(str(path), text)  # Unlike a rename, this works on every mount.
    finally:
        draft.unlink(missing_ok=True)
