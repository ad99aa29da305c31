"""Saves and rebuilds the objects of the standard library, and instances of ordinary classes."""
