"""Hugging Face datasets: streams."""
