"""Accesses a tensor's lazy bits, and how its storage is shared."""

import torch

from achar._errors import LoadError
from achar._libraries.torch.internals import relies_on_internals


@relies_on_internals(LoadError, "restore a tensor's conjugate or negative bit")
def set_lazy_bits(tensor: torch.Tensor, conjugate: bool, negative: bool) -> None:
    torch._C._set_conj(tensor, conjugate)
    torch._C._set_neg(tensor, negative)


def maps_a_file(storage: torch.UntypedStorage) -> bool:
    """Whether a storage that calls itself shared is a map of a file, as weights often are."""
    try:
        return bool(storage._get_shared_fd() < 0)
    except RuntimeError:  # The `file_system` sharing strategy keeps no descriptor.
        return False
