"""Capturing the live state of a process, and restoring it."""
