"""Where this process stands among those of a distributed job."""

import os

from achar import _libraries


def place() -> tuple[int, int] | None:
    """This process's rank and world size, if it is one of a group."""
    if group := _libraries.ask("ranks", "default_group"):
        return group.rank(), group.size()
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else None


def rank_and_size() -> tuple[int, int]:
    """The same, with a process that stands alone as rank 0 of 1."""
    return place() or (0, 1)


def job_token() -> str | None:
    """A text that the ranks of this job share and a restarted job does not. No rank waits."""
    group = _libraries.ask("ranks", "default_group")
    if not hasattr(group, "get_group_store"):
        return None
    # torchrun keeps its store when it restarts the workers.
    key = f"achar/job/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}"
    return group.get_group_store().compare_set(key, "", os.urandom(8).hex()).decode()
