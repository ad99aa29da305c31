"""Storage for `torch.distributed.checkpoint`: an archive from each rank, and an index."""

from typing import TYPE_CHECKING

from achar.integrations._extras import require

if TYPE_CHECKING:
    from achar.integrations.dcp._reader import Reader
    from achar.integrations.dcp._writer import Writer

__all__ = ["Reader", "Writer"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(require(f"{__name__}._{name.lower()}", "dcp"), name)
