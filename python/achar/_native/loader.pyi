"""The unpickler. It builds plain data itself and asks a `Host` for the rest."""

from typing import Any

from typing_extensions import Buffer

from achar._trust.host import Host

def run(
    stream: Buffer,
    host: Host,
    tensors: list[Any] | None = None,
    supervision: tuple[set[int], set[int], int] | None = None,
    disposable: bool = False,
    /,
) -> Any:
    """Load a pickle of any protocol. It fails as the standard unpickler does.

    Persistent ids index `tensors`, if that is given. The memory of a `disposable` stream is
    released as it is read, so nobody may use that stream afterwards.

    Under `supervision`, calls and states go through the host's `call`, `new`, `build`, `filling`
    and `popped`. It holds two sets of ids, to which the host may add, and a number:

    - the objects that the load did not make. Any other list, dict or set is filled without asking;
    - the classes whose instances are made blank and given attributes without asking, and the
      functions that are called without asking;
    - the steps that hashing keys may take, or -1 if the stream is trusted.
    """

def list_imports(stream: Buffer, /) -> dict[tuple[str, str], int]:
    """Map each global's module and qualified name to the protocol there, running nothing."""

def admit_keys(keys: tuple[Any, ...], steps: int, /) -> int:
    """Charge for hashing `keys` into a set. Return the steps left, or raise `UntrustedError`."""
