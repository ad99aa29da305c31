"""`python -m achar`. The commands that need no Python are in the `achar` program."""

from achar import _resume_command

if __name__ == "__main__":
    raise SystemExit(_resume_command.main())
