"""JAX's arrays and random keys."""
