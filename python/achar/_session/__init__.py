"""Saves the variables of a notebook or script, and binds them again in another process."""
