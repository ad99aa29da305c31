"""Defines the kinds of distributed models, and refuses those that cannot be resumed exactly."""

from typing import Any

from achar._errors import SaveError
from achar._libraries.torch.internals import buckets, fsdp, inherits, is_from, parallel
from achar._libraries.torch.state import shards
from achar._libraries.torch.state.objects import Module, Refused, or_refused
from achar._state import kinds
from achar._state.kinds import CONTENTS, Kind, Parts


class _Replicated(Module):
    ignored = (*Module.ignored, *buckets.OF_THE_PROCESS, *parallel.DERIVED)

    def parts(self, obj: Any) -> Parts:
        return {**super().parts(obj), CONTENTS: or_refused(lambda: (*buckets.progress_of(obj),))}

    def finish(self, obj: Any, changed: Parts) -> None:
        if CONTENTS in changed:
            buckets.advance(obj, buckets.Progress(*changed[CONTENTS]))

    def reduce(self, obj: Any, session: Any) -> Any:
        raise SaveError(
            "a DistributedDataParallel that is made inside the loop cannot be resumed exactly. "
            "Wrap the model above the loop"
        )


class _FullySharded(Module):
    def parts(self, obj: Any) -> Parts:
        return {**super().parts(obj), CONTENTS: or_refused(lambda: fsdp.progress_of(obj))}

    def prepare(self, obj: Any, changed: Parts) -> None:
        fsdp.begin(obj, changed.get(CONTENTS, ()))

    def finish(self, obj: Any, changed: Parts) -> None:
        fsdp.advance(obj, changed.get(CONTENTS, ()))


class _Unsupported(Kind):
    holds_state = is_always_saved = True

    def __init__(self, what: str, instead: str) -> None:
        self._error = SaveError(f"{what} cannot be resumed exactly. Use {instead}")

    def parts(self, obj: Any) -> Parts:
        return {CONTENTS: Refused(self._error)}

    def reduce(self, obj: Any, session: Any) -> Any:
        raise SaveError(*self._error.args)


_FSDP1 = _Unsupported("FullyShardedDataParallel", "torch.distributed.fsdp.fully_shard")
_BY_BASE = {
    "DTensor": shards.SHARD,
    "FSDPModule": _FullySharded(),
    "FullyShardedDataParallel": _FSDP1,
    "FlatParameter": _FSDP1,
    "ShardedTensorBase": _Unsupported("a ShardedTensor", "a DTensor"),
    "DDP": _Unsupported("a module under replicate()", "DistributedDataParallel"),
}
_REPLICATED = _Replicated()


def kind_of_class(cls: type) -> Kind | None:
    if inherits(cls, "torch.nn.parallel", "DistributedDataParallel"):
        return _REPLICATED
    for name, kind in _BY_BASE.items():
        if inherits(cls, "torch.distributed", name):
            return kind
    # Unlike the rest of `torch.distributed`, communication hooks and averagers hold state.
    is_algorithm = is_from(cls, "torch.distributed.algorithms")
    is_plain = not any(base.__name__ in ("Module", "Enum", "tuple") for base in cls.__mro__)
    return kinds.INSTANCE if is_algorithm and is_plain else None
