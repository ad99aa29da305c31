"""Support for tqdm's progress bars around an iterable."""
