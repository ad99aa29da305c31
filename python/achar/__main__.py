"""`python -m achar`. The commands that need no Python are in the `achar` program."""

import argparse

from achar._checkpoints import resume_command
from achar._run import check_command

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m achar", epilog="ls, info, verify and the rest belong to the achar command."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check_command.add_to(commands)
    resume_command.add_to(commands)
    arguments = parser.parse_args()
    raise SystemExit(arguments.main(arguments))
