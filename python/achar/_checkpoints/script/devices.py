"""Chooses the device on which a rank resumes from a file that another rank wrote."""

import os

from achar._arrays import backends
from achar._errors import LoadError
from achar._io import ranks
from achar._native.archive import Reader


def own_device(reader: Reader) -> str | None:
    """Return what to pass as `device=`, so that the ranks do not all end on the saver's GPU."""
    rank, size = ranks.rank_and_size()
    saved = reader.devices() if size > 1 else set()
    if not saved or reader.manifest().get("rank") == rank:
        return None
    kind = min(saved).partition(":")[0]
    current, count = backends.of("torch", "accelerators").current_and_count(kind)
    if count <= len(saved):
        return None
    is_first = int(os.environ.get("LOCAL_RANK", rank)) % count == 0
    # Device 0 is current in every process that has not chosen one.
    if len(saved) == 1 and (current or is_first):
        return f"{kind}:{current}"
    if is_first:
        return None
    choose = f"call torch.{kind}.set_device first, or " if len(saved) == 1 else ""
    raise LoadError(
        f"{reader.label} was saved from {', '.join(sorted(saved))} by another rank, and rank "
        f"{rank} would resume there too. To say where it belongs, {choose}pass device=."
    )
