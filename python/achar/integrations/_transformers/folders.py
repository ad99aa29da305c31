"""Manages `checkpoint-N` folders: adds achar's files, verifies them, and finds the newest."""

import json
import re
import shutil
from pathlib import Path

from xxhash import xxh3_128

from achar._errors import CorruptError, LoadError, warn
from achar._io import files
from achar._io.progress import quiet_report
from achar.integrations._trainers import disk

STAGING = "_staging"
"""The folder in which a checkpoint is written. Pushes to the Hub skip names that start with `_`."""
STATE = "trainer_state.json"

_CHECKSUMS = "achar_checksums.json"
_RECORDS = "achar_state_{}.npz"
_NAME = re.compile(r"checkpoint-(\d+)")


def write_record(folder: Path, rank: int, data: bytes) -> None:
    disk.write(folder / _RECORDS.format(rank), data)


def read_record(folder: Path, rank: int) -> bytes | None:
    path = folder / _RECORDS.format(rank)
    return path.read_bytes() if path.exists() else None


def seal(folder: Path) -> None:
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    checksums = {str(path.relative_to(folder)): _checksum(path) for path in found}
    checksums.pop(_CHECKSUMS, None)
    disk.write(folder / _CHECKSUMS, json.dumps(checksums, indent=1).encode())


def _checksum(path: Path) -> str | None:
    """Hash a file. A record may be rewritten later, so it is verified by its own checksums."""
    if path.match(_RECORDS.format("*")):
        with files.reading(path) as reader:
            reader.verify(quiet_report())
        return None
    hasher = xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            hasher.update(block)
    return hasher.hexdigest()


def commit(draft: Path, folder: Path) -> None:
    """Publish a draft. Extra files of an existing folder are kept, as when the trainer saves."""
    seal(draft)
    disk.sync(draft)
    # The trainer reads "checkpoint-05" as step 5 too, so a kill here still leaves a checkpoint.
    earlier = folder.with_name(folder.name.replace("-", "-0"))
    if folder.exists():
        shutil.rmtree(earlier, ignore_errors=True)
        disk.move(folder, earlier, STATE)
    disk.move(draft, folder, STATE)
    for path in earlier.glob("*"):
        if not (folder / path.name).exists() and not path.match(_RECORDS.format("*")):
            disk.move(path, folder / path.name, STATE)
    shutil.rmtree(earlier, ignore_errors=True)


def damage_of(folder: Path) -> str | None:
    """Return what is wrong with a checkpoint. Without checksums only the state file is checked."""
    try:
        json.loads((folder / STATE).read_bytes())
        if not (folder / _CHECKSUMS).exists() and not (folder / _RECORDS.format(0)).exists():
            return None
        for name, checksum in dict(json.loads((folder / _CHECKSUMS).read_bytes())).items():
            if _checksum(folder / name) != checksum:
                return f"{name} has changed"
    except (FileNotFoundError, LoadError, TypeError, ValueError) as error:
        return str(error)
    return None


def newest_valid(run: Path) -> tuple[Path | None, list[Path]]:
    """Return the newest valid checkpoint, and the damaged ones that are newer."""
    numbered = [
        (int(found[1]), path) for path in run.glob("*/") if (found := _NAME.fullmatch(path.name))
    ]
    damaged: list[Path] = []
    for _, folder in sorted(numbered, reverse=True):
        if not (damage := damage_of(folder)):
            return folder, damaged
        warn(f"passing over {folder}, which is damaged: {damage}")
        damaged.append(folder)
    if damaged:
        raise CorruptError(f"every checkpoint in {run} is damaged. Start again without resuming.")
    return None, damaged


def set_aside(folder: Path) -> None:
    """Rename a damaged checkpoint, or rotation would keep it and delete a valid one."""
    aside = folder.with_name(f"_damaged-{folder.name}")
    shutil.rmtree(aside, ignore_errors=True)
    disk.move(folder, aside, STATE)
