"""Handles arrays and tensors as memory, whichever library owns them."""
