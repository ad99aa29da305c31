"""Support for the lazy frames of polars."""
