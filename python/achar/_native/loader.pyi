"""The pickle machine. It builds plain data itself and asks a `Host` for the rest."""

from typing import Any

from typing_extensions import Buffer

from achar._unpickling import Host

def run(
    stream: Buffer,
    host: Host,
    tensors: list[Any] | None = None,
    supervised: bool = False,
    distrust: tuple[set[int], int] = ...,
    /,
) -> Any:
    """The object of a pickle of any protocol. A malformed one is a `pickle.UnpicklingError`.

    Persistent ids index `tensors`, if that is given. When `supervised`, every call and every state
    goes through the host's `call`, `new` and `build`.

    `distrust` implies `supervised`. It holds the ids of the lists, dicts and sets that the load did
    not make, to which the host may add, and the steps that hashing keys may take. Before one of
    those is filled, or an object of any other type, the host's `check_filling` is asked.
    """

def survey(stream: Buffer, /) -> dict[tuple[str, str], None]:
    """The module and qualified name of each global in a pickle, found without running it."""

def admit_keys(keys: tuple[Any, ...], steps: int, /) -> int:
    """The steps left once a set of `keys` is paid for; `UntrustedError` if they do not suffice."""
