"""Uploads an object in parts, which a store shows only once all of them are committed."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

PART_SIZE = 8 << 20
_MOST_PARTS = 9_000  # S3 takes 10,000
_BYTES_IN_FLIGHT = 16 * PART_SIZE


def part_size_for(size: int) -> int:
    return max(PART_SIZE, size // _MOST_PARTS)


def _in_background(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Start a call. Unlike an executor, this works while the interpreter exits."""
    future: Future[Any] = Future()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=work, daemon=True).start()
    except RuntimeError:  # No thread can start, so this one does the work.
        work()
    return future


class _Parts:
    """A file that calls `send(number, data)` for each `part_size` bytes, `at_once` at a time."""

    def __init__(self, send: Callable[[int, bytes], Any], part_size: int, at_once: int) -> None:
        self._send, self._part_size, self._at_once = send, part_size, at_once
        self._pieces: list[memoryview] = []
        self._room = part_size
        self._sending: deque[Future[Any]] = deque()
        self.count = 0
        self.answers: list[Any] = []
        """What `send` has returned, in order."""

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            self._pieces.append(piece := rest[: self._room])
            self._room -= len(piece)
            rest = rest[len(piece) :]
            if not self._room:
                self._send_rest()

    def take_rest(self) -> bytes:
        pieces, self._pieces, self._room = self._pieces, [], self._part_size
        return b"".join(pieces)

    def finish(self) -> None:
        self._send_rest()
        self._collect(leaving=0)

    def _send_rest(self) -> None:
        if data := self.take_rest():
            self._collect(leaving=self._at_once - 1)
            self.count += 1
            self._sending.append(_in_background(self._send, self.count, data))

    def _collect(self, leaving: int) -> None:
        while len(self._sending) > leaving:
            self.answers.append(self._sending[0].result())
            self._sending.popleft()

    def settle(self) -> None:
        """Wait for the parts on their way, since one that arrives after an abort may be kept."""
        wait(self._sending)


@contextmanager
def to_s3(filesystem: Any, path: str, size: int) -> Iterator[_Parts]:
    """Yield a file that sends many parts at once, where that of s3fs sends one."""
    bucket, key, _ = filesystem.split_path(path)
    if not key:
        raise ValueError(f"s3://{bucket} is a bucket; add the name of an object")
    upload: dict[str, str] = {}
    starting = threading.Lock()

    def call(method: str, **arguments: Any) -> Any:
        return filesystem.call_s3(method, Bucket=bucket, Key=key, **upload, **arguments)

    def send(number: int, data: bytes) -> dict[str, Any]:
        with starting:
            if not upload:
                upload["UploadId"] = call("create_multipart_upload")["UploadId"]
        answer = call("upload_part", PartNumber=number, Body=data)
        proof = {name: answer[name] for name in ("ETag", "ChecksumSHA256") if name in answer}
        return {"PartNumber": number, **proof}

    part_size = part_size_for(size)
    parts = _Parts(send, part_size, at_once=max(4, _BYTES_IN_FLIGHT // part_size))
    try:
        yield parts
        if parts.count:
            parts.finish()
            call("complete_multipart_upload", MultipartUpload={"Parts": parts.answers})
        else:
            call("put_object", Body=parts.take_rest())
    except BaseException:
        parts.settle()
        if upload:
            with suppress(Exception):
                call("abort_multipart_upload")
        raise


@contextmanager
def committed_by_closing(file: Any) -> Iterator[_Parts]:
    """Feed a file of fsspec whose store shows nothing of it until it is closed."""
    # adlfs sends the blocks of one write at the same time.
    parts = _Parts(lambda _, data: file.write(data), 8 * file.blocksize, at_once=1)
    try:
        yield parts
        parts.finish()
        file.close()
    except BaseException:
        try:
            parts.settle()
        finally:
            file.closed = True  # Otherwise its finalizer would commit what it has.
        with suppress(Exception):
            file.discard()
        raise
