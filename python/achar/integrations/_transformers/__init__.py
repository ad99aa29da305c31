"""Adds exact resuming to the `Trainer` of transformers."""
