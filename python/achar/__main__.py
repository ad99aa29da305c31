"""`python -m achar`. The commands that need no Python are in the `achar` program."""

from achar._checkpoints import resume_command

if __name__ == "__main__":
    raise SystemExit(resume_command.main())
