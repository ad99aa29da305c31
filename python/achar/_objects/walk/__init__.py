"""The Python side of the walk: its options, and the choice of reducers for a class."""
