"""Support for the tokenizers and collators of transformers."""
