"""tqdm: progress bars around an iterable."""
