"""The C library's reader and writers. The GIL is released while they work.

`label` names the file in errors. A `report(done, total)` is called now and then on the calling
thread, which lets signal handlers run; an exception from either stops the work.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, final

from typing_extensions import Buffer

from achar._arrays.view import View

_Kind = Literal["numpy", "torch"]
_Report = Callable[[int, int], object] | None
_Read = Callable[[int, int], Buffer]
# An entry's index, and then the address, shape, strides and size of an array of its type.
_Memory = tuple[int, int, tuple[int, ...], tuple[int, ...], int]
# An offset in a member's data, a shape and strides.
_Part = tuple[int, tuple[int, ...], tuple[int, ...]]
_Target = str | tuple[Callable[[bytes], object], Callable[[int, bytes], object] | None]

WRAPPERS: dict[str, str]
"""For each torch class that only wraps another module, the name of that child."""

class Entry(NamedTuple):
    """One row of the tensor table."""

    name: str
    aliases: tuple[str, ...]
    kind: _Kind
    dtype: str
    """A name such as `float32`, `bfloat16` or `datetime64[D]`."""
    descr: str
    """The Python literal of an NPY header."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    nbytes: int
    member: int | None
    """`None` if the tensor is absent."""
    offset: int
    """The first element's offset in the member's data, in bytes."""
    device: str
    conjugate: bool
    negative: bool
    read_only: bool
    holds_objects: bool
    """Whether it is a NumPy array of Python objects, whose member is then a pickle."""

@final
class Mapped:
    """A range of a file's copy-on-write map, which lasts as long as any of its ranges."""

    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __len__(self) -> int: ...

@final
class Reader:
    """An open checkpoint of any format. Threads may share it."""

    def __new__(
        cls,
        source: str | Buffer | tuple[_Read, int] | None,
        label: str,
        open_beside: Callable[[str], str | Buffer | tuple[_Read, int] | None] | None = None,
        is_first: bool = False,
        /,
    ) -> Reader:
        """`source` is a path, the file's bytes, or `read(offset, size)` and the file's size.

        The files that it names (shards, ranks and packs) are found beside a path, or else by
        `open_beside(name)`, which returns a source or raises `FileNotFoundError`. If it returns
        `None` for a pack, that pack's tensors are absent. A `source` of `None` is the folder of
        `open_beside`, in which the usual names of a model are tried. With `is_first`, a file of
        several pickles gives the first in place of their list.
        """
    def close(self) -> None: ...
    @property
    def trailing(self) -> int:
        """How many bytes of the source follow the checkpoint."""
    @property
    def label(self) -> str: ...
    @property
    def format(self) -> str:
        """Its name, one of those in docs/json-output.md."""
    @property
    def pickle_kind(self) -> Literal["entries", "storages"] | None:
        """What the pickle's persistent ids name: our entries, or torch's storages."""
    @property
    def escapes_names(self) -> bool:
        """Whether tensors' names are percent-escaped."""
    @property
    def is_single_array(self) -> bool:
        """Whether the file is one array without a name, as an `.npy` is."""
    def manifest(self) -> dict[str, Any]:
        """Our archives' manifest without its `tensors`; empty for other formats."""
    def metadata(self) -> dict[str, Any]: ...
    def pickle(self) -> bytes | None: ...
    def inert_pickle(self, attachment: str = ..., /) -> bytes | None:
        """The pickle, or an attached one, unless its objects would pass the limit on memory."""
    def module_data(self) -> bytes | None: ...
    def attachment(self, name: str, /) -> bytes | None: ...
    def member_data(self, member: int, /) -> bytes:
        """Return the member's bytes after its NPY header, if it has one."""
    def __len__(self) -> int:
        """How many entries there are. In our archives, a persistent id is an entry's index."""
    def entry(self, index: int, /) -> Entry: ...
    def names(self) -> dict[str, int]:
        """The entry of each name and alias, in the table's order."""
    def storages(self) -> tuple[dict[str, int], bool]:
        """A torch file's member for each storage's key, and whether their data is big-endian."""
    def array_count(self) -> int | None:
        """In a plain pickle alone, this many first entries have indexes as persistent ids."""
    def globals(self) -> tuple[set[tuple[bytes, bytes]], int]:
        """The names in a torch file or a plain pickle as it is stored, and its protocol."""
    def devices(self) -> set[str]:
        """Where tensors were saved from, other than the CPU."""
    def verify(self, report: _Report, /) -> None:
        """Checks every checksum and header. An absent tensor is no damage."""
    def check(self, indexes: tuple[int, ...], report: _Report, /) -> None:
        """Raise whatever reading these entries would, and keep none of their data."""
    def fill(self, targets: tuple[_Memory, ...], report: _Report, /) -> None:
        """Reads entries' logical values into the caller's memory, in which no two may overlap."""
    def members(
        self, members: Sequence[int], allocate: Callable[[int], Any], mmap: bool, report: _Report, /
    ) -> list[Any]:
        """The data of each member: `Mapped`, or read into the array or tensor `allocate(size)`."""
    def stored_size(self, index: int, /) -> int | None:
        """The size of the entry's member, if a tensor can lie over that data as it is stored."""
    def relay(
        self,
        members: tuple[int, ...],
        allocate: Callable[[int], Buffer],
        take: Callable[[int, int, int, int], object],
        report: _Report,
        /,
    ) -> None:
        """Read members block by block through the one buffer `allocate(size)`.

        Any thread calls `take(at, offset, start, size)` when the buffer holds, from `start`, the
        data of `members[at]` from `offset`. Damage may be raised after the data was taken.
        """
    def values(
        self, index: int, parts: tuple[_Part, ...], allocate: Callable[[], Any], report: _Report, /
    ) -> Any:
        """Read parts of an entry, in C order and one after another, into `allocate()`."""
    def load(
        self,
        indexes: Sequence[int],
        kind: _Kind | None,
        maker: Callable[[Entry], Callable[[tuple[int, ...]], Any]] | None,
        allocate: Callable[[int, list[Entry]], Any],
        place: Callable[[Any, list[Entry]], list[Any]],
        mmap: bool,
        report: _Report,
        /,
    ) -> list[Any]:
        """The arrays of these entries, all of one `kind` if that is given.

        A tensor in C order that is alone in its member is read into `maker(entry)(shape)`; one
        answer of `maker` serves all entries of a kind and type. Other entries' memory is `Mapped`,
        or is read into the array or CPU tensor `allocate(size, entries)`. `place(memory, entries)`
        then lays them over it. The memory of an entry without readable data is `None`.
        """

@final
class Pages:
    """Memory for snapshots, which grows as needed and serves one plan at a time."""

@final
class Plan:
    """An archive, laid out but not yet written. It keeps its arguments alive."""

    def __new__(
        cls,
        views: list[View],
        names: list[tuple[tuple[str, ...], int]],
        devices: Mapping[str, _Read],
        stream: bytes | None,
        module_data: bytes | None,
        attachments: dict[str, bytes],
        manifest: bytes,
        /,
    ) -> Plan:
        """`devices` has a `DeviceMemory` for each accelerator; any thread may call it."""
    @property
    def nbytes(self) -> int:
        """About the size of the file, before compression."""
    def snapshot(self, pages: Pages, report: _Report, /) -> None:
        """Copy the tensors' data into `pages`, and release the views."""
    def scan(self, indexes: tuple[int, ...], report: _Report, /) -> bytes:
        """For each of these tensors: 0 if it is finite, 2 if it has a NaN, and otherwise 1.

        It reads the snapshot if there is one, and refuses a tensor on a device if there is none.
        """
    def amend(self, old: bytes, new: bytes, /) -> None:
        """Replace the first `old` in the manifest's text with `new`, of the same length."""
    def members(self) -> tuple[list[tuple[str, int, int]], list[int | None]]:
        """The type, item size and bytes of each member that holds tensors; and for each entry its
        index among those, or `None` if it is only a view of one."""
    def read(self, member: int, begin: int, size: int, /) -> memoryview | bytes:
        """Up to `size` bytes of such a member's data: live memory, the snapshot's, or a copy."""
    def drop(self, members: tuple[int, ...], /) -> None:
        """Leave the data of these members out of a snapshot. `refer` has to precede `write`."""
    def refer(self, packs: tuple[str, ...], places: tuple[tuple[int, int], ...], /) -> int:
        """Replace each member with the index of a pack and of its entry. Return the bytes left."""
    def write(
        self,
        target: _Target,
        label: str,
        compress: bool | Literal["floats"],
        durable: bool,
        report: _Report,
        /,
    ) -> None:
        """`target` is a path, or `write(data)` and perhaps `patch(offset, data)`."""

def export_tensors(
    views: list[View],
    names: list[tuple[tuple[str, ...], int]],
    devices: Mapping[str, _Read],
    target: _Target,
    label: str,
    dtype: str | None,
    shard_size: str | None,
    metadata: bytes,
    needs_metadata: bool,
    model: tuple[tuple[tuple[str, bytes], ...], str | None, bool] | None,
    report: _Report,
    /,
) -> bytes:
    """Writes tensors alone, durably, in the format that the suffix of `label` names.

    With `model`, the target is a model's folder. It has the names and contents of the other files,
    the stem of the weights' file if that is known, and whether every tied name has to be kept.
    Returns a byte for each view: 1 if it kept its type because `dtype` would overflow.
    """

def unescape(name: str, /) -> str:
    """The original of a name in one of our archives, or `name` if its escapes are not text."""

def tensor_call(function: str, /) -> Literal["builds", "wraps"] | None:
    """Whether the function of this dotted name returns a tensor.

    It `"wraps"` one if its first argument already has the values, as with a parameter.
    """

def group_views(views: list[View], /) -> list[tuple[int, bool]]:
    """For each view, a number that it shares with those it overlaps, and whether its values alone
    could stand for that group. They cannot if it overlaps itself."""

def covered_bytes(views: list[View], address: int, size: int, /) -> bytearray | None:
    """Copy the memory that holds these CPU views, with zeros where none of them has a value.

    Return `None` if they cover it all.
    """

LIMITS: dict[str, int]
"""Those limits of syntax/limits.h that `achar._formats` enforces."""

def run_command(*argv: bytes) -> int:
    """Run the `achar` program in this process, at most once, and return its exit status."""

def load_zstd() -> None:
    """Raise `OSError` unless the library that the float codec needs can be loaded."""

def replace_file(path: str, data: bytes, /) -> None:
    """Replaces a file atomically and durably, as a save does."""

def fail_at_exit(fails: bool, /) -> None:
    """Set whether this process exits with status 1 where it would exit with 0."""

def sync_path(path: str, /) -> None:
    """Waits until a file's data or a folder's names are on disk, if its file system can sync."""

def sweep(folder: str, prefix: str, /) -> int:
    """Remove and count the temporary files that dead writers left for names with `prefix`."""
