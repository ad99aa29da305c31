"""Reads tensors out of an accelerator's memory in chunks.

Each writer thread copies its next chunk through a small pinned buffer on its own stream, so copies
overlap writes and host memory never holds an entire tensor.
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
    """Maps the storages of one device, end to end, into a made-up address space.

    Real addresses cannot be used: on some devices they are handles, which appear to overlap.
    """

    def __init__(self, name: str) -> None:
        self._device = torch.device(name)
        self._start_of: dict[tuple[int, int], int] = {}
        self._starts: list[int] = []
        self._storages: list[Any] = []
        self._end = _SPACING
        self._idle: list[_StagingBuffer] = []
        self._lock = threading.Lock()
        # Our streams do not wait for kernels that are still queued on the program's streams.
        if self._device.type == "mps":
            torch.mps.synchronize()
        else:
            getattr(torch, self._device.type).synchronize(self._device)

    def admit(self, view: View) -> int:
        """Register the view's storage, and return the view's address in this address space."""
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
        """Copy these bytes to a host buffer, which is reused once dropped. Thread-safe."""
        index = bisect_right(self._starts, address) - 1
        try:
            staging = self._idle.pop()
        except IndexError:
            staging = _StagingBuffer(self._device, self._lock)
        piece = staging.fetch(self._storages[index], address - self._starts[index], size)
        weakref.finalize(piece, self._idle.append, staging)
        return piece


class _StagingBuffer:
    """A host buffer, with the CUDA stream or the lock under which copies to it run."""

    def __init__(self, device: Any, lock: AbstractContextManager[Any]) -> None:
        self._pinned = device.type == "cuda"
        self._context = torch.cuda.stream(torch.cuda.Stream(device)) if self._pinned else lock
        self._buffer: Any = ()

    def fetch(self, storage: Any, offset: int, size: int) -> Any:
        # Inference mode is per thread. Always entering it lets any thread write to the buffer.
        with torch.inference_mode(), self._context:
            if len(self._buffer) < size:
                room = max(size, _SMALLEST_BUFFER)
                self._buffer = torch.empty(
                    room, dtype=torch.uint8, device="cpu", pin_memory=self._pinned
                )
            return self._buffer[:size].copy_(storage.narrow(0, offset, size)).numpy()
