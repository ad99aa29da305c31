"""Support for loguru."""
