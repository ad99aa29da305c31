"""1 GB to and from S3, through a proxy that makes a loopback server as slow as a distant one."""

import multiprocessing
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
import seaweedfs
import torch
from harness import OURS, Row, race
from weights import transformer

import achar

LATENCY = 0.030
"""Seconds added to each request."""
RATE = 50e6
"""Bytes a second, for each connection."""

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /")
_PIECE = 256 << 10


def _relay(source: socket.socket, target: socket.socket) -> None:
    room, due = memoryview(bytearray(_PIECE)), 0.0
    with suppress(OSError):
        while size := source.recv_into(room):
            if _REQUEST.match(room[:size]):
                time.sleep(LATENCY)
            # A sleep that ran long is made up for, but by no more than one piece.
            due = max(due, time.monotonic() - _PIECE / RATE) + size / RATE
            time.sleep(max(0, due - time.monotonic()))
            target.sendall(room[:size])
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _serve(listener: socket.socket, port: int) -> None:
    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, target in (ends, ends[::-1]):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_relay, args=(source, target)).start()


@contextmanager
def slowed(port: int) -> Iterator[int]:
    """Yields the port of a proxy to `port`, which has a process of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = multiprocessing.get_context("fork").Process(target=_serve, args=(listener, port))
        proxy.start()
        try:
            yield listener.getsockname()[1]
        finally:
            proxy.kill()


def object_store(folder: Path) -> Iterator[Row]:
    """The store keeps what is overwritten, so this takes 12 GB of disk."""
    with seaweedfs.running(folder) as direct, slowed(direct) as port:
        os.environ.update(seaweedfs.ENVIRONMENT)
        fsspec.config.conf["s3"] = seaweedfs.options_for(port)
        s3, weights, local = fsspec.filesystem("s3"), transformer(), str(folder / "w.npz")
        s3.mkdir("bucket")
        achar.save(weights, local)

        def torch_save() -> None:
            with fsspec.open("s3://bucket/w.pt", "wb") as file:
                torch.save(weights, file)

        def torch_load() -> object:
            with fsspec.open("s3://bucket/w.pt") as file:
                return torch.load(file)

        saves = {
            OURS: lambda: achar.save(weights, "s3://bucket/w.npz"),
            "s3fs put_file": lambda: s3.put_file(local, "bucket/copy.npz"),
        }
        loads = {
            OURS: lambda: achar.load("s3://bucket/w.npz"),
            "s3fs get_file": lambda: s3.get_file("bucket/copy.npz", local),
        }
        # torch uses one connection, so a single round tells enough.
        seconds = race(saves, rounds=3) | race({"torch.save": torch_save}, rounds=1)
        yield Row("save 1 GB to S3", 1, seconds)
        seconds = race(loads, rounds=3) | race({"torch.load": torch_load}, rounds=1)
        yield Row("load 1 GB from S3", 1, seconds)
