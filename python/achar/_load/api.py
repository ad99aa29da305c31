"""Implements `load`, which returns the object in a checkpoint of any format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from importlib.util import find_spec
from typing import Any, Literal

from achar import _libraries
from achar._arrays import backends, materialize, sharing
from achar._errors import LoadError, UntrustedError
from achar._io import files
from achar._load.recovery import FileHost
from achar._load.renames import MovedNames
from achar._native.archive import Entry, Reader
from achar._objects import load_context
from achar._objects.placeholder import Placeholder
from achar._trust.gate import Gate
from achar._trust.host import Policy
from achar._trust.trust import check, trusted_names

# In NumPy's formats an array of objects is itself a pickle, so loading it needs trust.
_OBJECT_ARRAYS = ("numpy", "object_arrays")


def load(
    file: files.File | Reader,
    *,
    trust: bool | Iterable[Any] = False,
    code: Literal["auto", "current", "saved"] = "auto",
    external: Mapping[str, Any] | None = None,
    mmap: bool = False,
    device: Any = None,
    rename: Mapping[str, str] | None = None,
    missing: Literal["error", "placeholder"] = "error",
    progress: bool = False,
) -> Any:
    """Load the object in an archive or a torch file, or the arrays in a file of another format.

    By default only data is built. `trust=["pkg.Class"]` allows those names too, and `trust=True`
    lets the file run any code. Where the running script defines a saved class or function
    differently, `code="current"` or `code="saved"` chooses. `external` gives the objects that the
    save left out. `mmap` maps tensors copy-on-write, and so does not check their data. `device` is
    a device or a `{saved: new}` mapping. `rename={"old.module": "new.module"}` follows moved code,
    and `missing="placeholder"` puts a `Placeholder` where something cannot be rebuilt.
    """
    options = {"trust": trust, "code": code, "external": external, "device": device}
    options |= {"mmap": mmap, "rename": rename, "missing": missing, "progress": progress}
    # `Checkpoints` passes the reader that it has open, which stays open.
    with nullcontext(file) if isinstance(file, Reader) else files.reading(file) as reader:
        return Load(reader, **options).run()


def parse_options(
    trust: Any, code: Any, external: Any, device: Any, rename: Any
) -> tuple[frozenset[str] | None, MovedNames, load_context.LoadContext]:
    """Checks these options of `load`. The trusted names are `None` if everything is trusted."""
    if code not in ("auto", "current", "saved"):
        raise ValueError(f'code is "auto", "current" or "saved", not {code!r}')
    if not isinstance(external, Mapping | None):
        raise TypeError(f"external maps names to objects; it is a {type(external).__name__}")
    if callable(device):
        raise TypeError("device is a device or a {saved: new} mapping, not a function")
    trusted, moves = None if trust is True else trusted_names(trust), MovedNames(rename)
    context = load_context.LoadContext()
    context.code, context.device, context.trusts_code = code, device, trust is True
    context.external, context.moved = external or {}, moves.moved
    return trusted, moves, context


class Load:
    """One load from an open file. The options are those of `load`."""

    def __init__(
        self,
        reader: Reader,
        *,
        trust: Any = False,
        code: Any = "auto",
        external: Any = None,
        mmap: Any = False,
        device: Any = None,
        rename: Any = None,
        missing: Any = "error",
        progress: Any = False,
    ) -> None:
        if missing not in ("error", "placeholder"):
            raise ValueError(f'missing is "error" or "placeholder", not {missing!r}')
        self.reader, self.mmap, self.progress = reader, mmap, progress
        self.trusted, moves, self.context = parse_options(trust, code, external, device, rename)
        self.context.manifest, self.context.attachment = reader.manifest(), reader.attachment
        self.context.accelerators = reader.devices()
        if external:
            from achar._arrays import externals

            externals.check(self.context.manifest, external)
        policy = Policy() if self.trusted is None else Gate(reader.label, self.trusted)
        self.host = FileHost(reader.label, policy, moves, lenient=missing == "placeholder")
        if self.context.trusts_code and "folders" in self.context.manifest:
            from achar._objects.functions import folders

            folders.add(self.context.manifest["folders"])

    @property
    def _may_have_code(self) -> bool:
        """Data alone has no code that could have changed, and is spared importing the checks."""
        return self.trusted != frozenset()

    def run(self) -> Any:
        stream = self.reader.pickle()
        with self.context.activated():
            if stream is None:
                return self._arrays()
            self._check_trust(stream)
            if self.reader.pickle_kind == "storages":
                return self._foreign(stream)
            if not self._may_have_code:
                return self._archive(stream, self.tensors)
            from achar._load.adoption import DroppedWeightsError

            with suppress(DroppedWeightsError):
                return self.checked(self._archive(stream, self.tensors))
            # Lambdas and closures can keep the saved globals instead.
            self.context.start_again()
            if self.context.on_resume:
                self.context.on_resume.clear()
            self.context.binds_globals = False
            return self.checked(self._archive(self.reader.pickle() or b"", self.tensors))

    def run_attached(self, stream: bytes, policy: Policy, tensors: Callable[[], list[Any]]) -> Any:
        """Run a stream that stands for the object's own pickle, and needs the same trust."""
        self._check_trust()
        self.host.policy = policy
        with self.context.activated():
            return self._archive(stream, tensors)

    def checked(self, obj: Any) -> Any:
        """Return what was loaded, if it fits the running program's code."""
        if self._may_have_code:
            from achar._load.adoption import Adoption

            Adoption(obj, self.context, self.reader.label).check()
        return obj

    def tensors(self, indexes: Sequence[int] | None = None) -> list[Any]:
        arrays = self._tensors(self._absent, indexes=indexes)
        if self.mmap or sharing.MANIFEST_KEY not in self.context.manifest:
            return arrays
        by_entry = dict(
            zip(range(len(arrays)) if indexes is None else indexes, arrays, strict=True)
        )
        sharing.share(self.reader, by_entry, self.context.manifest)
        return list(by_entry.values())

    def _check_trust(self, stream: bytes | None = None) -> None:
        if self.trusted is not None:
            self.host.check_trust(stream or self.reader.pickle() or b"", self.trusted)

    def _archive(self, stream: bytes, tensors: Callable[[], list[Any]]) -> Any:
        if "compile_cache" in self.context.manifest:
            if not self.context.trusts_code:
                raise UntrustedError(
                    f"{self.reader.label} carries compiled code. If you trust its source, pass "
                    "trust=True."
                )
            _libraries.hook("torch", "compile_cache").unpack(self.reader)
        if self.context.on_resume is not None and self.context.manifest.get("logging"):
            from achar._objects.stdlib import rebuild_logs

            stream = rebuild_logs.with_handlers(stream, self.reader.label)
        arrays = tensors()
        # torch itself rebuilds the tensors of devices that have no addresses, such as XLA's.
        hook = None if self.context.device is None else _libraries.imported("files").get("torch")
        with hook.as_in_torch_load(self.context.device) if hook else nullcontext():
            return self.host.run(stream, arrays, spend=True)

    def _foreign(self, stream: bytes) -> Any:
        """Load a torch file, or a plain pickle, to whose arrays the reader has given indexes."""
        count = self.reader.array_count()
        arrays = self.tensors(range(count)) if count else []
        if count is not None and not self.reader.storages()[0]:  # It may need no torch.
            return self.host.run(stream, arrays, spend=True)
        torch_files = backends.of("torch", "files")
        storages = torch_files.Storages(self.reader, self.context.device, self.mmap)
        storages.read_ahead(self.progress)
        self.host.resolve_id = lambda key: (
            arrays[key] if type(key) is int else storages.resolve(key)
        )
        with torch_files.as_in_torch_load(self.context.device):
            return self.host.run(stream, spend=True)

    def _arrays(self) -> Any:
        """Load a file without a pickle: a dict of its arrays, or the one array of an NPY."""
        pickles = self._object_arrays()
        if pickles and self.trusted is not None:
            names = [name for stream in pickles.values() for name in self.host.names_in(stream)]
            check(self.reader.label, [_OBJECT_ARRAYS, *names], self.trusted)

        def unreadable(entry: Entry) -> Any:
            stream = pickles.get(entry.member)
            return self._absent(entry) if stream is None else self.host.run(stream)

        arrays = self._tensors(unreadable, None if find_spec("torch") else "numpy")
        if self.reader.is_single_array:
            return arrays[0]
        return {name: arrays[index] for name, index in self.reader.names().items()}

    def _object_arrays(self) -> dict[int | None, bytes]:
        reader = self.reader
        entries = map(reader.entry, range(len(reader)))
        members = [entry.member for entry in entries if entry.holds_objects]
        return {member: reader.member_data(member) for member in members if member is not None}

    def _tensors(
        self,
        unreadable: Callable[[Entry], Any],
        framework: materialize.Framework | None = None,
        indexes: Sequence[int] | None = None,
    ) -> list[Any]:
        return materialize.materialize(
            self.reader,
            indexes,
            framework=framework,
            mmap=self.mmap,
            device=self.context.device,
            unreadable=unreadable,
            progress=self.progress,
        )

    def _absent(self, entry: Entry) -> Placeholder:
        if entry.member is not None:
            materialize.refuse(entry)
        if self.host.lenient:
            return Placeholder(entry.name, "its data is absent from the file")
        entries = map(self.reader.entry, range(len(self.reader)))
        absent = [repr(other.name) for other in entries if other.member is None]
        more = f" and {len(absent) - 20} more" if len(absent) > 20 else ""
        raise LoadError(
            f"the data of {', '.join(absent[:20])}{more} is absent from {self.reader.label}; "
            'pass missing="placeholder" to load the rest'
        )
