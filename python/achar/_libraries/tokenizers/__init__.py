"""Support for the tokenizers of Hugging Face."""
