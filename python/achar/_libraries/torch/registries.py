"""Saves how a class is registered as a node of torch's pytrees, and registers the loaded class."""

from achar._libraries.torch.internals.pytrees import describe, enter

__all__ = ["DESCRIBED", "describe", "enter"]

DESCRIBED = ("torch.utils._pytree", "torch.utils._cxx_pytree")
