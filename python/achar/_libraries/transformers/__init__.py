"""The tokenizers of transformers."""
