"""Support for the objects that accelerate prepares."""
