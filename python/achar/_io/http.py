"""Reads one version of a file from a web server. fsspec checks no answer and retries none."""

import errno
import time
from collections.abc import Callable
from typing import IO, Any, NamedTuple
from urllib.parse import quote, urlsplit

import aiohttp

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_NUMBERS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT}
_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)


class Version(NamedTuple):
    size: int
    validator: str | None


class _NoRange(Exception):
    """Ends a request before its body is read, because that is not the range."""


def patient(filesystem: Any) -> Any:
    """Return a file system that ends only silent requests. aiohttp's default ends slow ones too."""
    if "timeout" in filesystem.client_kwargs:
        return filesystem
    timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=60)
    return type(filesystem)(**{"timeout": timeout, **filesystem.storage_options})


def beside(url: str, name: str, *, is_folder: bool) -> str:
    """Return the URL of `name` in or beside `url`. It keeps the query, which may be a token."""
    parts = urlsplit(url)
    folder = parts.path.rstrip("/") if is_folder else parts.path.rpartition("/")[0]
    return parts._replace(path=f"{folder}/{quote(name)}").geturl()


def version_of(filesystem: Any, url: str) -> Version | None:
    """Return `None` unless the server gives ranges. A signed URL would refuse a HEAD request."""
    try:
        return _fetch(filesystem, url, 0, 1)[1]
    except _NoRange:
        return None


def fetch_if_unchanged(
    filesystem: Any, url: str, version: Version, start: int, end: int
) -> bytes | None:
    try:
        data, found = _fetch(filesystem, url, start, end)
    except _NoRange:
        return None
    return data if found == version else None


def _fetch(filesystem: Any, url: str, start: int, end: int) -> tuple[bytes, Version]:
    versions = []

    async def check(response: Any) -> None:
        if response.status != 416:  # The file is empty, or shorter than it was.
            await _check_status(response)
        headers = response.headers
        span, _, size = headers.get("Content-Range", "").partition("/")
        is_encoded = headers.get("Content-Encoding", "identity") != "identity"
        if is_encoded or not span.startswith(f"bytes {start}-") or not size.isdecimal():
            raise _NoRange
        versions.append(Version(int(size), headers.get("ETag") or headers.get("Last-Modified")))

    headers = {**filesystem.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    data = _retrying(
        lambda: filesystem.cat_file(url, start, end, headers=headers, raise_for_status=check)
    )
    return data, versions[-1]


def download(filesystem: Any, url: str, file: IO[bytes]) -> None:
    """Fetch the whole file in one answer, which is of one version."""

    def attempt() -> None:
        file.seek(0)
        file.truncate()
        filesystem.get_file(url, file, raise_for_status=_check_status)

    _retrying(attempt)
    file.seek(0)


async def _check_status(response: Any) -> None:
    response.raise_for_status()
    if response.url.path.endswith("/") and response.content_type == "text/html":
        raise IsADirectoryError(errno.EISDIR, "The server gives a folder's page")


def _retrying(request: Callable[[], Any]) -> Any:
    pauses = iter(_PAUSES)
    while True:
        pause = next(pauses, None)
        try:
            return request()
        except aiohttp.ClientResponseError as error:
            if pause is None or error.status not in _PASSING_STATUSES:
                reason = f"The server answers {error.status} {error.message}"
                url = str(error.request_info.url)
                raise OSError(_NUMBERS.get(error.status, errno.EIO), reason, url) from None
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError) as error:
            # A wrong address or certificate will not pass.
            if pause is None or isinstance(error, aiohttp.ClientConnectorError):
                raise
        time.sleep(pause)
