"""Saves and rebuilds classes by value.

What a library such as `dataclasses` generated is saved as the arguments that generate it. So the
module for each kind of class has a `describe` for the save, and its inverse for the load.

A class is digested in three ways, because each has to notice different changes:

- `edit_check`: did the loading script edit it? This digest is stored, so it is frozen, holds across
  Python versions, and ignores what changes at run time.
- `change_digest`: has it changed since it was last put in an archive? This one covers run-time
  values and the globals that methods read. Only one process has to reproduce it.
- The fingerprint (`reducers._described`): is it the same class, with the same values, in any
  process? The walk hashes all of its parts, with no ids and no limit on their size.
"""
