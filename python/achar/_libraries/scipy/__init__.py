"""Support for SciPy's sparse arrays and matrices."""
