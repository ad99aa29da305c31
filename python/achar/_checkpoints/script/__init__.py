"""Saves and restores the script's own state that a checkpoint's code reaches.

The saved object's pickle stands alone, with copies of the globals that its code names. The script
that wrote it has those globals itself, so a checkpoint also gets a second pickle, as a `Run` would
write it: what has changed since the run began, and the object with references to the script's own.
"""
