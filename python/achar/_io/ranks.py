"""Finds this process's rank in a distributed job."""

import os

from achar import _libraries


def place() -> tuple[int, int] | None:
    """Return the rank and world size, or `None` outside a distributed job."""
    if group := _libraries.ask("ranks", "default_group"):
        return group.rank(), group.size()
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else None


def rank_and_size() -> tuple[int, int]:
    """Return the rank and world size, or `(0, 1)` outside a distributed job."""
    return place() or (0, 1)


def job_token() -> str | None:
    """Return a random token that all ranks share and a restart changes. It never blocks."""
    group = _libraries.ask("ranks", "default_group")
    if not hasattr(group, "get_group_store"):
        return None
    # torchrun keeps its store when it restarts the workers.
    key = f"achar/job/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}"
    return group.get_group_store().compare_set(key, "", os.urandom(8).hex()).decode()
