"""Exact resuming inside the `Trainer` of transformers."""
