"""Support for JAX's arrays, random keys and pytree classes."""
