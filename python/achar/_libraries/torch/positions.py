"""Tracks the position in a DataLoader, and reads and sets the state of torch's generators."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from achar._errors import SaveError
from achar._libraries.torch.internals import data, loaders
from achar._libraries.torch.internals.loaders import set_workers_state, watch, workers_state
from achar._positions.generators import Handle
from achar._positions.place import Place, Position, expect, expect_end, length_of, seek_error
from achar._positions.replay import Replay

__all__ = ["set_workers_state", "watch", "workers_state"]


def global_handles() -> dict[str, Handle]:
    generators = [torch.default_generator]
    for device in (torch.cuda, torch.xpu):
        # This is false in a forked worker too, which must not touch its parent's devices.
        if device.is_initialized():
            generators += device.default_generators
    return {f"torch {each.device}": _handle_of(each) for each in generators}


def handle_of(obj: Any) -> Handle | None:
    return _handle_of(obj) if isinstance(obj, torch.Generator) else None


def _handle_of(generator: Any) -> Handle:
    return Handle(
        lambda: generator.get_state().numpy().tobytes(),
        lambda state: generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
    )


def place_of(source: Any, iterator: Any) -> Place | None:
    if (place := loader_place(iterator)) is None:
        return None
    if source is not iterator:
        place.source = source
    is_stream = isinstance(loaders.dataset_of(iterator), IterableDataset)
    return Replay(source, iterator) if is_stream else place


def loader_place(iterator: Any) -> Place | None:
    return _Loader(iterator) if data.is_iterator(type(iterator)) else None


def can_seek(loader: Any) -> bool:
    return type(loader) is DataLoader and not isinstance(loader.dataset, IterableDataset)


def check_repeatable(obj: Any) -> None:
    if data.is_iterator(type(obj)):
        obj = loaders.pass_of(obj).loader
    elif not isinstance(obj, DataLoader):
        return
    if obj.num_workers > 1 and not obj.in_order:
        raise SaveError(
            "a DataLoader with in_order=False hands out its batches in an order that cannot be "
            "repeated. Pass in_order=True."
        )


class _Loader(Place):
    """Seeks by running the sampler forward, and fetches only the batches that it has to."""

    kind = "a DataLoader"

    def __init__(self, iterator: Any) -> None:
        super().__init__(iterator, iterator)
        self._pass = loaders.find_pass(iterator)
        if self._pass:
            self.source = self._pass.source

    def position(self) -> Position:
        check_repeatable(self.iterator)
        if loaders.pass_of(self.iterator) is not self._pass:
            raise SaveError(
                "this DataLoader was iterated again in the middle of the loop over it, and its "
                "persistent workers serve one loop at a time. Use a second loader for that."
            )
        return {"length": self._length(), **loaders.position_of(self.iterator)}

    def _length(self) -> int | None:
        return length_of(loaders.dataset_of(self.iterator))

    def seek(self, position: Position, last_fetch: Callable[[], object] | None = None) -> None:
        """Move to a position. If given, `last_fetch` replaces the last `next` before it."""
        expect("the length of its dataset", position["length"], self._length())
        has_ended = position["has_ended"]
        loaders.advance(
            self.iterator, position, position["count"] - bool(last_fetch and not has_ended)
        )
        if last_fetch:
            last_fetch()
        elif has_ended:
            expect_end(self.fetch)
        now = loaders.position_of(self.iterator)
        for key in ("count", "has_ended", "mark"):
            if now[key] != position[key]:
                raise seek_error("its sampler gives other indices")
        if now["outcome"] != position["outcome"]:
            raise seek_error("its workers hold other generators, or had cached what they drew")

    def share(self, generators: list[Any]) -> None:
        if self._pass:
            self._pass.tape.share(generators)
