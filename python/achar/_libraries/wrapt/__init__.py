"""The proxies of wrapt."""
