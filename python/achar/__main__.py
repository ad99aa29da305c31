"""`python -m achar`: the commands of the `achar` program, for every format, and two of its own."""

import os
import signal
import sys

_OWN_COMMANDS = {
    "check": "show that a script with a Run resumes exactly",
    "resume": "load a saved main loop and continue it",
}


def _run_own() -> int:
    import argparse

    from achar._checkpoints import resume_command
    from achar._run import check_command

    parser = argparse.ArgumentParser(prog="python -m achar")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check_command.add_to(commands)
    resume_command.add_to(commands)
    arguments = parser.parse_args()
    return arguments.main(arguments)


def _run_native() -> int:
    from achar._native.archive import run_command

    # Undo Python's handling, so that Ctrl-C and a closed pipe end it as they end the program.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    status = run_command(b"achar", *map(os.fsencode, sys.argv[1:]))
    if sys.argv[1:2] in ([], ["--help"], ["-h"], ["help"]):
        print(
            "\n`python -m achar` also reads GGUF, ONNX, Keras, HDF5 and flax files, and those",
            "compressed with bzip2, xz or lzma. It has two more commands:",
            *(f"  {name:19} {summary}" for name, summary in _OWN_COMMANDS.items()),
            sep="\n",
            file=sys.stderr if status else sys.stdout,
        )
    return status


if __name__ == "__main__":
    is_own = len(sys.argv) > 1 and sys.argv[1] in _OWN_COMMANDS
    try:
        raise SystemExit(_run_own() if is_own else _run_native())
    except MemoryError:
        sys.excepthook(*sys.exc_info())  # It may be a resumed loop's, so say where it arose.
        raise SystemExit(2) from None
