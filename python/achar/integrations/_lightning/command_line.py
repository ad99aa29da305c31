"""Lets `LightningCLI --ckpt_path` read an archive, which it gives to `torch.load` itself."""

from typing import Any

import torch

from achar._io import files
from achar._load.api import load
from achar.integrations._lightning.packages import modules_named


class _Torch:
    """Stands for `torch` in Lightning's `cli` module."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def load(self, path: Any, **options: Any) -> Any:
        with files.reading(path, is_peek=True) as reader:
            is_archive = reader.format == "achar"
        if not is_archive:
            return torch.load(path, **options)
        # It wants only the hyperparameters, so no tensor is read.
        return load(path, trust=not options.get("weights_only", True), device="cpu", mmap=True)


def read_archives() -> None:
    for cli in modules_named("cli"):
        cli.torch = _Torch()
