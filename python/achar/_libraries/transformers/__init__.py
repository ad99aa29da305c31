"""The tokenizers and collators of transformers."""
