"""Serializes code objects for any Python version, and caches what is computed about each.

The bytes are the 4-byte magic number of the Python that wrote them, the length of the bytecode (4
bytes, little-endian), the marshalled bytecode, and a JSON object.
See `docs/internals/rebuilding.md`.
"""

import json
import linecache
import marshal
import re
import sys
import weakref
from functools import cached_property, lru_cache
from importlib.util import MAGIC_NUMBER
from os.path import basename
from types import CellType, CodeType, FunctionType
from zlib import crc32

from achar._errors import LoadError
from achar._objects.functions import bytecode, finding, reads
from achar._objects.functions.source import Source

PYTHON = "{}.{}".format(*sys.version_info)


class Facts:
    """The properties of one code object, each computed when first needed."""

    def __init__(self, code: CodeType) -> None:
        key = id(code)
        self._code = weakref.ref(code, lambda _, forget=_known.pop: forget(key, None))  # type: ignore[misc]
        self.file = code.co_filename
        """The original file name. For loaded code, `co_filename` may differ from it."""
        self.saved_source: Source | None = None
        """For loaded code, the source that was saved with it or with its enclosing function."""
        self.sample_function: weakref.ref[FunctionType] | None = None
        """A function made from this code, against whose defaults the source is checked."""

    @property
    def code(self) -> CodeType:
        code = self._code()
        assert code is not None
        return code

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the globals that the code uses."""
        return bytecode.global_names(self.code)

    @cached_property
    def attributes(self) -> frozenset[str]:
        """Every name that the code may look up as an attribute."""
        return frozenset(name for part in bytecode.nested(self.code) for name in part.co_names)

    @cached_property
    def paths(self) -> dict[str, set[reads.Path]]:
        return reads.paths_of(self.code)

    @cached_property
    def doc(self) -> str | None:
        """The docstring of a new function made from the code."""
        cells = tuple(CellType() for _ in self.code.co_freevars)
        return FunctionType(self.code, {}, closure=cells).__doc__

    @cached_property
    def source(self) -> Source | None:
        if self.saved_source:
            return finding.find_within(self.code, self.saved_source)
        return finding.find(self.code, self.sample_function() if self.sample_function else None)

    @cached_property
    def is_plain(self) -> bool:
        """False if the constants were patched to include objects that marshal cannot write."""
        constants = (value for part in bytecode.nested(self.code) for value in part.co_consts)
        return all(type(value) is CodeType or bytecode.is_literal(value) for value in constants)

    @cached_property
    def serialized(self) -> bytes:
        """The code for the user's own workers, whose tracebacks should show the real file."""
        return self._serialize(self.code, self.file, self.source)

    @cached_property
    def publishable(self) -> bytes:
        """The code for an archive, without comments or the folders in its file's name."""
        # A made-up name may hold a path too: `<eval_with_key>.0 from /home/me/net.py:7`.
        file = re.sub(r"/.*/", "", self.file) if "<" in self.file else basename(self.file)
        source = self.source and self.source.without_comments()
        return self._serialize(_with_filename(self.code, file), file, source)

    def _serialize(self, code: CodeType, file: str, source: Source | None) -> bytes:
        if not self.is_plain:
            code = code.replace(co_consts=(None,) * len(code.co_consts))
        try:
            # Later marshal versions vary with reference counts, so use them only for slices.
            marshalled = marshal.dumps(code, 2)
        except ValueError:
            marshalled = marshal.dumps(code)
        metadata = {"python": PYTHON, "name": code.co_qualname, "file": file}
        written = {**metadata, "source": source._asdict()} if source else metadata
        text = json.dumps(written, separators=(",", ":")).encode()
        return MAGIC_NUMBER + len(marshalled).to_bytes(4, "little") + marshalled + text

    @cached_property
    def canonical(self) -> bytes:
        """The code as bytes to hash, without its file, line numbers and comments."""
        return MAGIC_NUMBER + ascii(bytecode.describe(self.code)).encode()


# Keyed by id, because code objects from different files can be equal.
_known: dict[int, Facts] = {}
_twins: "weakref.WeakValueDictionary[tuple[int, int], CodeType]" = weakref.WeakValueDictionary()


def facts_of(code: CodeType) -> Facts:
    return _known.get(id(code)) or _known.setdefault(id(code), Facts(code))


def facts_of_function(function: FunctionType) -> Facts:
    facts = facts_of(function.__code__)
    facts.sample_function = weakref.ref(function)
    return facts


@lru_cache(maxsize=1024)
def deserialize(data: bytes) -> CodeType:
    """Load the saved bytecode if this Python version wrote it, or else compile the source."""
    end = 8 + int.from_bytes(data[4:8], "little")
    metadata = json.loads(data[end:])
    saved = _read_source(metadata["source"]) if "source" in metadata else None
    file = _register_source(saved, metadata["file"]) if saved else metadata["file"]
    if data[:4] == MAGIC_NUMBER:
        code = _with_filename(marshal.loads(data[8:end]), file)
    else:
        code = _recompile(saved, metadata, file)
    for part in bytecode.nested(code):
        facts = facts_of(part)
        facts.file, facts.saved_source = metadata["file"], saved
    facts_of(code).source = saved
    return code


def code_for(code: CodeType, namespace: dict[str, object]) -> CodeType:
    """Return a copy of loaded code that no function with other globals has.

    A compiler such as dynamo caches its work on a code object, for the globals that it first saw.
    """
    key = id(code), id(namespace)
    if (twin := _twins.get(key)) is None:
        twin = _twins[key] = _twin_of(code)
    return twin


def _twin_of(code: CodeType) -> CodeType:
    parts = (_twin_of(one) if type(one) is CodeType else one for one in code.co_consts)
    twin = code.replace(co_consts=tuple(parts))
    _known[id(twin)] = facts_of(code)
    # The facts refer to the original, which this keeps alive for as long as they may be asked.
    weakref.finalize(twin, _forget, id(twin), code).atexit = False
    return twin


def _forget(key: int, original: CodeType) -> None:
    _known.pop(key, None)


def _read_source(fields: dict[str, object]) -> Source:
    values = (fields[name] for name in Source._fields)
    return Source._make(tuple(value) if isinstance(value, list) else value for value in values)


def _recompile(saved: Source | None, metadata: dict[str, str], file: str) -> CodeType:
    problem, cause = "its source was not at hand", None
    if saved:
        try:
            return saved.compile(file, metadata["name"])
        except SyntaxError as error:
            problem, cause = f"its source does not compile here ({error.msg})", error
    raise LoadError(
        f"cannot rebuild the function {metadata['name']} of {metadata['file']} on Python "
        f"{PYTHON}: it was saved by Python {metadata['python']}, and {problem}. Load it with "
        f"Python {metadata['python']}."
    ) from cause


def _register_source(saved: Source, file: str) -> str:
    """Return a file name under which tracebacks find `saved`: `file`, or a linecache entry."""
    lines = saved.lines()
    own = lines[saved.line - 1 :]
    linecache.checkcache(file)
    present = linecache.getlines(file)[saved.line - 1 : len(lines)]
    if len(present) == len(own) and all(map(_contains, present, own)):
        return file
    mark = crc32(f"{saved.line}{saved.text}".encode(errors="replace"))
    name = f"<{file}, as saved {mark:08x}>"
    linecache.cache[name] = len(saved.text), None, lines, name
    return name


def _contains(line: str, part: str) -> bool:
    is_blank = line.lstrip()[:1] in ("", "#")
    return part.strip() in line if part.strip() else is_blank


def _with_filename(code: CodeType, file: str) -> CodeType:
    if code.co_filename == file:
        return code
    parts = (_with_filename(one, file) if type(one) is CodeType else one for one in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(parts))
