"""Fills a live module with the weights in a file."""
