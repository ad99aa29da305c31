"""Support for the classes that Flax registers."""
