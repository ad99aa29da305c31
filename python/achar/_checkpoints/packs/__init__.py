"""Incremental checkpoints, whose tensors lie in packs: archives that a folder's steps share."""
