"""SciPy's sparse arrays and matrices."""
