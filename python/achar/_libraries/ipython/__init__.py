"""Support for IPython."""
