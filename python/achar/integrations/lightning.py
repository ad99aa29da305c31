"""Lightning's checkpoints as archives."""

from typing import TYPE_CHECKING

from achar.integrations._extras import require

if TYPE_CHECKING:
    from achar.integrations._lightning import CheckpointIO

__all__ = ["CheckpointIO"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return require("achar.integrations._lightning", "lightning").CheckpointIO
