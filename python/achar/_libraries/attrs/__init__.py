"""Support for the classes that attrs generates."""
