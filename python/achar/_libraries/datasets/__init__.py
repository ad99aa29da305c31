"""Support for the iterable datasets of Hugging Face."""
