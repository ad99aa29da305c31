"""Provides exact resuming for Lightning, and a plug-in that stores its checkpoints as archives."""

from typing import TYPE_CHECKING

from achar.integrations._extras import require

if TYPE_CHECKING:
    from achar.integrations._lightning.callback import ExactResume
    from achar.integrations._lightning.plugin import CheckpointIO

__all__ = ["CheckpointIO", "ExactResume"]

if not TYPE_CHECKING:
    _HOMES = {"CheckpointIO": "plugin", "ExactResume": "callback"}

    def __getattr__(name: str) -> type:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(require(f"achar.integrations._lightning.{_HOMES[name]}", "lightning"), name)
