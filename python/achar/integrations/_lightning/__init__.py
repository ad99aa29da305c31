"""Adds exact resuming to Lightning, and stores its checkpoints as archives."""
