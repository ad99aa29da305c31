"""The functions that streams call to rebuild torch's objects."""
