"""The C extensions. Each has a stub beside it that states its contract."""
