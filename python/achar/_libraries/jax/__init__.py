"""Support for JAX's arrays and random keys."""
