"""Keeps the password and the query of a URL out of messages and pickles."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import format_exception

from achar._errors import Error

# The second form is a password with an unescaped slash, which must not be mistaken for a port.
_PASSWORD = re.compile(r"(://[^/:?\s]*)(:[^/?]*|:(?!\d*[/?]|:)[^@\s]*)(?=@)")
_QUERY = re.compile(r"\?.*?(?=::[\w+.-]+(?:://|::)|$)")
_URL_IN_TEXT = re.compile(r"://[^\s'\"<>]+")
_REMOVED = "<removed>"

_originals: dict[str, str] = {}
"""The URLs that this process has been given, by their pickled forms."""


def redacted(url: str) -> str:
    """Return `url` without its password and query. A local path is returned as it is."""
    return _QUERY.sub("", _PASSWORD.sub(r"\1", url)) if "://" in url else url


def for_pickle(url: str) -> str:
    """Replace the password and the query with a marker, which `from_pickle` can undo."""
    if redacted(url) == url:
        return url
    marked = _QUERY.sub(f"?{_REMOVED}", _PASSWORD.sub(rf"\1:{_REMOVED}", url))
    if marked != url:
        _originals[marked] = url
    return marked


def from_pickle(url: str) -> str:
    """Return the full URL if this process has passed it to `for_pickle`."""
    return _originals.get(url, url)


def check_complete(url: str) -> None:
    if _REMOVED in url:
        raise ValueError(
            f"{redacted(url)} was pickled without its password and query. Make a Checkpoints or a "
            "Run with the full URL before loading it, or put them in fsspec's configuration."
        )


def _redacted_text(text: str, url: str) -> str:
    """Redact every URL in `text`, such as a redirect's target, and the bare secrets of `url`."""
    for _, password in _PASSWORD.findall(url):
        text = text.replace(f"{password}@", "@")
    for query in _QUERY.findall(url):
        text = text.replace(query, "")
    return _URL_IN_TEXT.sub(lambda found: redacted(found[0]), text)


@contextmanager
def redacting(url: str) -> Iterator[None]:
    """Replace an error with a redacted copy if it or one of its causes shows a secret."""
    try:
        yield
    except Exception as error:
        # Skip the frames: a URL in the program's own source is not ours to hide.
        lines = (line for line in format_exception(error) if not line.startswith("  File "))
        text = "".join([*lines, repr(error)])
        if _redacted_text(text, url) == text:
            raise
        copy = _redacted_copy(error, url).with_traceback(error.__traceback__)
        try:
            raise copy from None
        finally:
            copy.__context__ = None


def _redacted_copy(error: Exception, url: str) -> Exception:
    """Return an error of the nearest built-in or achar class, with the causes as notes."""
    classes = (cls for cls in type(error).__mro__ if cls.__module__ in ("builtins", "achar"))
    other = ValueError if isinstance(error, ValueError) else OSError
    cls = next((cls for cls in classes if issubclass(cls, OSError | Error | ImportError)), other)
    text = _redacted_text(str(error), url)
    copy = cls(text if cls is type(error) else f"{type(error).__name__}: {text}")
    if isinstance(error, OSError) and isinstance(copy, OSError):
        copy.errno = error.errno
    cause: BaseException | None = error
    seen = {id(error)}
    while cause and (cause := cause.__cause__ or cause.__context__) and id(cause) not in seen:
        seen.add(id(cause))
        copy.add_note(_redacted_text(f"caused by {type(cause).__name__}: {cause}", url))
    return copy
