"""pydantic's models and dataclasses."""
