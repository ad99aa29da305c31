"""Turns a file's tensor table into plain `numpy.ndarray`s and `torch.Tensor`s."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn

from achar._arrays import backends
from achar._errors import LoadError
from achar._io.progress import Report, quiet_report, reporting
from achar._native.archive import Entry, Reader

Framework = Literal["numpy", "torch"]

# How much data for accelerators waits in the host's memory at a time, if it has to pass whole.
_BATCH_BYTES = 32 << 20


def refuse(entry: Entry) -> NoReturn:
    """Raise the error that says why an entry has no readable data."""
    if entry.member is None:
        raise LoadError(
            f"the data of {entry.name!r} is absent from the file; "
            'pass missing="placeholder" to load the rest'
        )
    raise LoadError(f"{entry.name!r} is an array of Python objects, stored as a pickle")


class Placement:
    """Where `device=` sends what was saved on each device.

    A mapping moves the devices that it names, as `cuda:1` or as just `cuda`. A single device takes
    every tensor of a file saved from the CPU alone, and otherwise only those from accelerators.
    """

    def __init__(self, device: Any, accelerators: Iterable[str]) -> None:
        self._moves: dict[str, Any]
        if isinstance(device, Mapping):
            self._moves = {str(saved): new for saved, new in device.items()}
        else:
            self._moves = {} if device is None else dict.fromkeys(accelerators or ["cpu"], device)
        self._checked: dict[str, Any] = {}

    @property
    def moves_cpu(self) -> bool:
        return str(self._moves.get("cpu", "cpu")) != "cpu"

    def wanted(self, saved: str) -> Any:
        return self._moves.get(saved, self._moves.get(saved.partition(":")[0], saved))

    def __call__(self, saved: str) -> Any:
        """The `torch.device` for a tensor from `saved`; a `LoadError` if this machine lacks it."""
        if saved not in self._checked:
            wanted = self.wanted(saved)
            arrays = backends.of("torch")
            try:
                self._checked[saved] = arrays.available_device(wanted)
            except (AssertionError, ImportError, RuntimeError) as error:
                raise LoadError(
                    f"tensors saved on {saved!r} are to load on {str(wanted)!r}, which is not "
                    'available here; pass device="cpu"'
                ) from error
        return self._checked[saved]


def materialize(
    reader: Reader,
    indexes: Sequence[int] | None = None,
    *,
    framework: Framework | None = None,
    mmap: bool = False,
    device: Any = None,
    unreadable: Callable[[Entry], Any] = refuse,
    progress: bool = False,
) -> list[Any]:
    """The arrays of these entries, or of all, laid out and sharing memory as they were saved.

    Each is of the library that it was saved from, unless `framework` names one. `unreadable` gives
    the stand-in for an entry that is absent or holds Python objects.
    """
    wanted = range(len(reader)) if indexes is None else indexes
    accelerators = reader.devices()
    placement = Placement(device, accelerators)

    def place(memory: Any, entries: list[Entry]) -> list[Any]:
        if memory is None:
            return [unreadable(entry) for entry in entries]
        if _library_for(entries) == "numpy":
            return backends.of("numpy").arrays_over(memory, entries)
        tensors = backends.of("torch")
        memory = tensors.shareable(memory, entries)
        storages: dict[Any, Any] = {}
        return [
            tensors.tensor_over(memory, entry, placement(entry.device), storages)
            if entry.kind == "torch"
            else backends.of("numpy").array_over(memory, entry)
            for entry in entries
        ]

    def leaves_cpu(entry: Entry) -> bool:
        return (framework or entry.kind) == "torch" and placement(entry.device).type != "cpu"

    entries = [reader.entry(i) for i in wanted] if accelerators or placement.moves_cpu else []
    with reporting(progress, "load") as report:
        # Check every entry, so that a missing device is found before anything is read.
        if not sum(map(leaves_cpu, entries)):
            return reader.load(
                wanted, framework, backends.maker_for, _allocate, place, mmap, report
            )
        by_index, uploaded = dict(zip(wanted, entries, strict=True)), {}
        if all(framework in (None, entry.kind) for entry in entries):
            uploads = backends.of("torch", "uploads")
            uploaded = uploads.read_members(reader, by_index, placement, report)
        left = {index: entry for index, entry in by_index.items() if entry.member not in uploaded}
        arrays = {
            index: place(uploaded[entry.member], [entry])[0]
            for index, entry in by_index.items()
            if index not in left
        }
        for batch in _batches(left, continuing(report, uploaded)):
            loaded = reader.load(batch, framework, None, _allocate, place, mmap, quiet_report())
            arrays.update(zip(batch, loaded, strict=True))
        return [arrays[index] for index in wanted]


def continuing(report: Report, uploaded: Mapping[int, Any]) -> Report:
    """Return the report for what is read after these members."""
    before = sum(map(len, uploaded.values()))
    return report and (lambda done, total: report(before + done, before + total))


def _library_for(entries: list[Entry]) -> Framework:
    """Choose who allocates what these entries share. Tensors need torch's wider alignment."""
    return "torch" if any(entry.kind == "torch" for entry in entries) else "numpy"


def _allocate(size: int, entries: list[Entry]) -> Any:
    if _library_for(entries) == "torch":
        return backends.of("torch").new_bytes(size)
    return backends.of("numpy").memory_for(size, entries)


def _batches(entries: Mapping[int, Entry], report: Report) -> Iterator[list[int]]:
    """Yield the indexes in batches of bounded size, keeping those of one member together."""
    groups: dict[int | None, list[int]] = {}
    sizes: dict[int | None, int] = {}
    for index, entry in entries.items():
        groups.setdefault(entry.member, []).append(index)
        sizes[entry.member] = max(sizes.get(entry.member, 0), entry.nbytes)
    batch: list[int] = []
    done, reported, total = 0, 0, sum(sizes.values())
    for count, (member, group) in enumerate(groups.items(), 1):
        batch += group
        done += sizes[member]
        if done - reported >= _BATCH_BYTES or count == len(groups):
            yield batch
            batch, reported = [], done
            if report:
                report(done, total)
