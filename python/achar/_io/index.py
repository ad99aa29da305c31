"""Writing the index that makes whole tensors of the parts in several archives."""

import json
import secrets
from pathlib import Path
from typing import Any

from achar._io.files import reading
from achar._native.archive import replace_file


def write_index(path: Path, files: list[str], **contents: Any) -> None:
    """Replaces `path` atomically. The archives lie beside it."""
    index = {"format": "achar-distributed", "version": 1, "files": files, **contents}
    draft = path.with_name(f"index-{secrets.token_hex(8)}.json")
    try:
        replace_file(str(draft), json.dumps(index).encode())
        # Opening it shows that every archive can be seen from here and that every tensor is whole.
        with reading(draft):
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
