"""Support for Numba."""
