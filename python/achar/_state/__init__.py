"""Captures the live state of a process, and restores it in place."""
