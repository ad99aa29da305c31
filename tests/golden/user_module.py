"""A module of the user's, which the process that loads its lambda does not have."""

OFFSET = 10
shifts = [lambda x: x + OFFSET]
