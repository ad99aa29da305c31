"""Support for Arrow's tables, which hold the data of Hugging Face's datasets."""
