"""Reads tensors out of an accelerator's memory in pieces.

Each writer thread copies its next piece through a small pinned buffer, so copies overlap writes and
host memory never holds an entire tensor.
"""

import math
import threading
import weakref
from bisect import bisect_right
from contextlib import AbstractContextManager
from typing import Any

import torch

from achar._arrays.view import View

_SMALLEST_BUFFER = 1 << 20
_SPACING = 4096
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def current_and_count(kind: str) -> tuple[int, int]:
    """Return the index of this thread's device of a type, and how many there are."""
    backend: Any = getattr(torch, kind, None)
    count = backend.device_count() if hasattr(backend, "current_device") else 0
    return backend.current_device() if count else 0, count


class Link:
    """Lets any thread copy between one device and the host.

    Each copy blocks its own thread, on the default stream. More streams would gain nothing, since
    the copies share one bus.
    """

    def __init__(self, device: Any) -> None:
        """Wait for the kernels that are queued on the program's streams."""
        self.device = torch.device(device)
        self._is_cuda = self.device.type == "cuda"
        self._lock = threading.Lock()
        if self.device.type == "mps":
            torch.mps.synchronize()
        else:
            getattr(torch, self.device.type).synchronize(self.device)

    def in_use(self) -> AbstractContextManager[Any]:
        """Return the context for work on the device. Only CUDA takes several threads at once."""
        # A new thread's current device is GPU 0, on which CUDA would otherwise make a context.
        return torch.cuda.device(self.device) if self._is_cuda else self._lock

    def new_buffer(self, size: int) -> Any:
        with self.in_use():
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self._is_cuda)


class DeviceMemory:
    """Maps the storages of one device, end to end, into a made-up address space.

    Real addresses cannot be used: on some devices they are handles, which appear to overlap.
    """

    def __init__(self, name: str) -> None:
        self._link = Link(name)
        self._start_of: dict[tuple[int, int], int] = {}
        self._starts: list[int] = []
        self._storages: list[Any] = []
        self._end = _SPACING
        self._idle: list[Any] = []

    def admit(self, view: View) -> int:
        """Register the view's storage, and return the view's address in this address space."""
        storage = view.storage
        key = (storage.data_ptr(), storage.nbytes())
        if key not in self._start_of:
            self._start_of[key] = self._end
            self._starts.append(self._end)
            self._storages.append(storage)
            self._end += (storage.nbytes() // _SPACING + 2) * _SPACING
        return self._start_of[key] + (view.address - storage.data_ptr() if view.nbytes else 0)

    def __call__(self, address: int, size: int, *axes: tuple[int, int]) -> Any:
        """Copy `size` bytes from each point of a grid, whose axes are counts and strides.

        The result is a host buffer, which is reused once dropped. Any thread may call this.
        """
        index = bisect_right(self._starts, address) - 1
        storage, offset = self._storages[index], address - self._starts[index]
        word = math.gcd(8, storage.data_ptr(), offset, size, *(stride for _, stride in axes))
        shape = *(count for count, _ in axes), size // word
        strides = *(stride // word for _, stride in axes), 1
        total = math.prod(shape) * word
        # Inference mode is per thread. Always entering it lets any thread write to any buffer.
        with torch.inference_mode():
            buffer = self._buffer_for(total)
            with self._link.in_use():
                box = torch.empty(0, dtype=_WORDS[word], device=self._link.device)
                box.set_(storage, offset // word, shape, strides)
                buffer[:total].view(box.dtype).copy_(box.contiguous().view(-1))
        piece = buffer[:total].numpy()
        weakref.finalize(piece, self._idle.append, buffer)
        return piece

    def _buffer_for(self, size: int) -> Any:
        try:
            buffer = self._idle.pop()
        except IndexError:
            buffer = ()
        return buffer if len(buffer) >= size else self._link.new_buffer(max(size, _SMALLEST_BUFFER))
