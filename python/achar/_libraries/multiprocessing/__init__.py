"""Sending objects through the pipes of `multiprocessing`, and through other picklers."""
