"""A module of `notebook_with_module.py`. Its session has a digest of this file: never edit it."""

CONFIG = {"rate": 1}
