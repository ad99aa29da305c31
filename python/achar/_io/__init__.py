"""Handles paths, URLs and file objects, progress bars, and this process's rank."""
