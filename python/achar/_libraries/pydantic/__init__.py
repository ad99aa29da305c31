"""Support for pydantic's models and dataclasses."""
