"""Support for Matplotlib."""
