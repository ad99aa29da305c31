"""Exact resuming inside Lightning, and its checkpoints as archives."""
