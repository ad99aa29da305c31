"""Opens the objects in and beside a URL, so that all that is read of each is of one version."""

import copy
import errno
import os
import posixpath
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import IO, Any

from achar._io import remote
from achar._io.redaction import redacted, redacting

Fetch = Callable[[int, int], bytes | None]
"""Returns the bytes from a start to an end, or `None` if the object has been replaced."""

# What fsspec's stores call the facts that change with an object's contents, without their case and
# their underscores.
_VERSION_KEYS = ("size", "etag", "xethash", "mtime", "modify", "lastmodified", "modificationtime")
_NUMBERS: dict[type, int] = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}


class Ranges:
    """The `read(offset, size)` of a remote object, which C calls on many threads at once."""

    is_remote = True

    def __init__(self, place: "Place", path: str, version: object, fetch: Fetch, size: int) -> None:
        self._place, self._path, self._version = place, path, version
        self._fetch, self.size, self._process = fetch, size, os.getpid()

    def __call__(self, offset: int, size: int) -> memoryview:
        owner, start, data = self._place.latest
        if owner is not self._fetch or not start <= offset <= start + len(data) - size:
            start, data = offset, self._fetched(offset, offset + size)
            self._place.latest = self._fetch, start, data
        return memoryview(data)[offset - start :][:size]

    def _fetched(self, start: int, end: int) -> bytes:
        """Fail with a numbered `OSError`, which is what C's threads can pass on."""
        url = self._place.url
        try:
            if self._process != os.getpid():
                self._reopen()
            with self._place.turn, redacting(url):
                data = self._fetch(start, end)
        except Exception as error:
            number = getattr(error, "errno", None) or _NUMBERS.get(type(error), errno.EIO)
            reason = getattr(error, "strerror", None) or repr(error)
            raise OSError(number, reason, redacted(url)) from error
        if data is None:
            raise OSError(errno.ESTALE, "The object was replaced while it was read", redacted(url))
        return data

    def _reopen(self) -> None:
        """A forked child, such as a loader's worker, cannot use its parent's connections."""
        again = self._place.reopen(self._path)
        if isinstance(again, Ranges) and again._version == self._version:
            self._fetch = again._fetch
        else:
            self._fetch = lambda start, end: None
        self._process = os.getpid()


class Place:
    """A URL, which may be a folder's. What it opens is closed with `stack`."""

    def __init__(self, url: str, stack: ExitStack) -> None:
        self.url, self._stack = url, stack
        self.latest: tuple[Fetch | None, int, bytes] = None, 0, b""
        """The last range that was fetched, which a strided slice rereads."""
        self.refusal: Exception | None = None
        """Why the URL did not open as a file, until a file in it opens."""
        self._is_folder = False
        self._listing: set[str] | None = None
        with remote.filesystem_of(url) as (filesystem, path):
            self._is_web = remote.has_protocol(filesystem, "http", "https")
            if self._is_web:
                from achar._io import http

                filesystem = http.patient(filesystem)
            elif remote.has_protocol(filesystem, "s3"):
                filesystem = remote.with_many_connections(filesystem)
            elif remote.has_protocol(filesystem, "hf"):
                path = _at_current_commit(filesystem, path)
        self._filesystem, self._path = filesystem, path
        is_concurrent = filesystem.async_impl or remote.has_protocol(filesystem, "hf")
        self.turn = nullcontext() if is_concurrent else threading.Lock()
        """Held for each range, since a store such as FTP has a single connection."""

    def open(self) -> Ranges | IO[bytes] | None:
        """Return `None` if the URL is a folder's, or may be."""
        try:
            with redacting(self.url):
                return self._open(self._path)
        except (OSError, ValueError) as error:
            with redacting(self.url):
                self._is_folder = self._may_be_folder(error)
            if not self._is_folder:
                raise
            if self._is_web and not isinstance(error, IsADirectoryError):
                self.refusal = error
            return None

    def open_beside(self, name: str) -> Ranges | IO[bytes]:
        if name.startswith("/") or ".." in name.split("/"):
            raise PermissionError(errno.EACCES, "The name leads out of its folder", name)
        # A store may answer "forbidden" for what is absent, to credentials that reach a prefix.
        if self._listing is not None and "/" not in name and name not in self._listing:
            raise FileNotFoundError(errno.ENOENT, "No such object", name)
        try:
            with redacting(self.url):
                opened = self._open(self._path_of(name))
        except PermissionError as error:
            if self.refusal is None:
                raise
            raise FileNotFoundError(errno.ENOENT, "No such object", name) from error
        self.refusal = None
        return opened

    def reopen(self, path: str) -> Ranges | IO[bytes]:
        with self.turn, redacting(self.url):
            self._filesystem = copy.copy(self._filesystem)  # fsspec keeps one for each process.
            return self._open(path)

    def only_model(self) -> str | None:
        """Return the name of the folder's one index, or else of its one safetensors file."""
        for pattern in ("*.safetensors.index.json", "*.index.json", "*.safetensors"):
            if names := [name for name in self._listing or () if fnmatchcase(name, pattern)]:
                is_shard = fnmatchcase(names[0], "*-[0-9]*-of-[0-9]*.safetensors")
                return None if len(names) > 1 or is_shard else names[0]
        return None

    def _may_be_folder(self, error: Exception) -> bool:
        if self._is_web:  # There is no listing to ask for.
            return isinstance(error, FileNotFoundError | IsADirectoryError | PermissionError)
        with suppress(OSError):
            if isinstance(error, PermissionError) or self._filesystem.isdir(self._path):
                paths = {path.strip("/") for path in self._filesystem.ls(self._path, detail=False)}
                self._listing = set(map(posixpath.basename, paths - {self._path.strip("/")}))
        return bool(self._listing)

    def _path_of(self, name: str) -> str:
        if self._is_web:
            from achar._io import http

            return http.beside(self._path, name, is_folder=self._is_folder)
        folder = self._path if self._is_folder else posixpath.dirname(self._path)
        return posixpath.join(folder, name)

    def _open(self, path: str) -> Ranges | IO[bytes]:
        from fsspec.spec import AbstractBufferedFile

        if self._is_web:
            return self._open_on_web(path)
        filesystem = self._filesystem
        remote.forget_listing(filesystem, path)
        file = self._stack.enter_context(filesystem.open(path, "rb", cache_type="none"))
        if not isinstance(file, AbstractBufferedFile):
            return file  # A real handle stays with the file that it opened.
        if file.details["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, "Is a folder", path)
        if remote.has_protocol(filesystem, "gcs"):
            file.generation = file.details.get("generation")
        # This is the method behind `read`, without the position that threads would share.
        fetch: Fetch = file._fetch_range
        # s3fs sends the ETag with each request, and a Hub repository's path has its commit.
        is_pinned = "blob_id" in file.details or remote.has_protocol(filesystem, "s3", "gcs")
        version = _version_in(file.details)
        if not is_pinned:
            fetch = partial(_fetch_if_unchanged, file, version)
        return Ranges(self, path, version, fetch, file.size)

    def _open_on_web(self, url: str) -> Ranges | IO[bytes]:
        from achar._io import http

        if version := http.version_of(self._filesystem, url):
            fetch = partial(http.fetch_if_unchanged, self._filesystem, url, version)
            return Ranges(self, url, version, fetch, version.size)
        whole = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        http.download(self._filesystem, url, whole)
        return whole


def _version_in(info: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in info.items() if key.lower().replace("_", "") in _VERSION_KEYS
    }


def _fetch_if_unchanged(file: Any, version: dict[str, Any], start: int, end: int) -> bytes | None:
    data: bytes = file._fetch_range(start, end)
    remote.forget_listing(file.fs, file.path)
    return data if _version_in(file.fs.info(file.path)) == version else None


def _at_current_commit(hub: Any, path: str) -> str:
    """Put the commit in place of a repository's branch, so that all its files belong together."""
    from huggingface_hub import HfApi

    found = hub.resolve_path(path)
    if not hasattr(found, "repo_id"):  # A bucket has no commits.
        return path
    api = HfApi(endpoint=hub.endpoint, token=hub.token)
    commit = api.repo_info(found.repo_id, repo_type=found.repo_type, revision=found.revision).sha
    kind = "" if found.repo_type == "model" else f"{found.repo_type}s/"
    return f"{kind}{found.repo_id}@{commit}/{found.path_in_repo}".rstrip("/")
