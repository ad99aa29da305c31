"""Backs up the files that a script overwrites under `achar check`, such as its best model."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

from achar._state.digests import digest_of_text

_WRITING = os.O_WRONLY | os.O_RDWR
_NATIVE_WRITERS = {
    "torch": "save",
    "safetensors.torch": "serialize_file",
    "safetensors.numpy": "serialize_file",
}


def announce_native_writers() -> None:
    """Patch the imported native writers to raise an audit event, as Python's `open` does."""
    for name, function in _NATIVE_WRITERS.items():
        write = getattr(sys.modules.get(name), function, None)
        if write and not isinstance(write, partial):
            setattr(sys.modules[name], function, partial(_announced, write))


def _announced(write: Any, /, *args: Any, **options: Any) -> Any:
    sys.audit("achar.write", *args[1:], *options.values())
    return write(*args, **options)


class Originals:
    """Keeps a copy of each overwritten file, beside a symlink to its original path."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._folder = scratch, scratch / "originals"
        self._folder.mkdir(exist_ok=True)

    def watch(self) -> None:
        sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and args[2] & _WRITING:
            self.keep(args[0], is_log=bool(args[2] & os.O_APPEND))
        elif event in ("os.remove", "os.rename", "os.truncate", "achar.write"):
            for path in args:
                self.keep(path)
        elif event == "shutil.rmtree":
            for path in Path(os.fsdecode(args[0])).rglob("*"):
                self.keep(path)

    def keep(self, file: Any, is_log: bool = False) -> None:
        """Back up a file. A new file stays, as it may be a download, but a new log is removed."""
        if not isinstance(file, str | bytes | os.PathLike):
            return
        path = Path(os.fsdecode(file)).resolve()
        exists = path.exists()
        if exists and not path.is_file():
            return
        if path.is_relative_to(self._scratch) or path.parts[1] in ("proc", "sys"):
            return
        link = self._folder / f"{digest_of_text(str(path))}.link"
        if link.is_symlink():
            return
        # The mark keeps a new file from being backed up later, when the script replaces it.
        mark = link.with_suffix(".new")
        if exists and not mark.exists():
            shutil.copy2(path, link.with_suffix(""))
        elif not is_log:
            mark.touch()
            return
        link.symlink_to(path)

    def put_back(self) -> None:
        for link in self._folder.glob("*.link"):
            path, copy = link.readlink(), link.with_suffix("")
            if copy.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(copy, path)
            else:
                path.unlink(missing_ok=True)
