"""Reading tensors out of an accelerator's memory, a piece at a time.

Each of the writer's threads copies its next piece through a small pinned buffer on a stream of its
own, so that copies overlap writes and no tensor is ever whole in the host's memory.
"""

import threading
import weakref
from bisect import bisect_right
from contextlib import AbstractContextManager
from typing import Any

import torch

from achar._arrays.view import View

_SMALLEST_BUFFER = 1 << 20
_SPACING = 4096


class DeviceMemory:
    """The storages in use on one device, laid end to end.

    Their own addresses will not do: on some devices those are handles, which seem to overlap.
    """

    def __init__(self, name: str) -> None:
        self._device = torch.device(name)
        self._start_of: dict[tuple[int, int], int] = {}
        self._starts: list[int] = []
        self._storages: list[Any] = []
        self._end = _SPACING
        self._idle: list[_Lane] = []
        self._one_at_a_time = threading.Lock()
        # Our streams know nothing of the kernels that are still queued on the program's.
        if self._device.type == "mps":
            torch.mps.synchronize()
        else:
            getattr(torch, self._device.type).synchronize(self._device)

    def admit(self, view: View) -> int:
        """The view's address here."""
        storage = view.storage
        key = (storage.data_ptr(), storage.nbytes())
        if key not in self._start_of:
            self._start_of[key] = self._end
            self._starts.append(self._end)
            self._storages.append(
                torch.empty(0, dtype=torch.uint8, device=self._device).set_(storage)
            )
            self._end += (storage.nbytes() // _SPACING + 2) * _SPACING
        return self._start_of[key] + (view.address - storage.data_ptr() if view.nbytes else 0)

    def __call__(self, address: int, size: int) -> Any:
        """A buffer of these bytes, for any thread. It is used again once the caller drops it."""
        index = bisect_right(self._starts, address) - 1
        try:
            lane = self._idle.pop()
        except IndexError:
            lane = _Lane(self._device, self._one_at_a_time)
        piece = lane.fetch(self._storages[index], address - self._starts[index], size)
        weakref.finalize(piece, self._idle.append, lane)
        return piece


class _Lane:
    """A buffer in the host's memory, and the context in which to copy to it."""

    def __init__(self, device: Any, one_at_a_time: AbstractContextManager[Any]) -> None:
        self._pinned = device.type == "cuda"
        self._turn = torch.cuda.stream(torch.cuda.Stream(device)) if self._pinned else one_at_a_time
        self._buffer: Any = ()

    def fetch(self, storage: Any, offset: int, size: int) -> Any:
        # The mode is each thread's own, and only within it can all of them write to one tensor.
        with torch.inference_mode(), self._turn:
            if len(self._buffer) < size:
                room = max(size, _SMALLEST_BUFFER)
                self._buffer = torch.empty(
                    room, dtype=torch.uint8, device="cpu", pin_memory=self._pinned
                )
            return self._buffer[:size].copy_(storage.narrow(0, offset, size)).numpy()
