"""Support for the proxies of wrapt."""
