"""NumPy's arrays, scalars, dtypes and global generator."""
