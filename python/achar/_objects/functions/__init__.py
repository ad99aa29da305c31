"""Saves and rebuilds functions, code objects and modules, and detects edits to them."""
