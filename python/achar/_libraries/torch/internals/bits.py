"""The bits by which a tensor reads as the conjugates or the negatives of its memory."""

import torch

from achar._errors import LoadError
from achar._torch import relies_on_internals


@relies_on_internals(LoadError, "restore a tensor's conjugate or negative bit")
def set_lazy_bits(tensor: torch.Tensor, conjugate: bool, negative: bool) -> None:
    torch._C._set_conj(tensor, conjugate)
    torch._C._set_neg(tensor, negative)
