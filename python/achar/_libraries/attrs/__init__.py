"""The classes that attrs generates."""
