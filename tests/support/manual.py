"""Runs the examples of a manual page, by the rules in docs/internals/contributing.md."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
USER_PAGES = sorted(ROOT.glob("docs/*.md"))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

NEW_PROGRAM = re.compile(r"# (\w+\.py)\n|import |from ")
RAISES = re.compile(r"^(.*)  # raises ([\w.]+)$", re.MULTILINE)
COMMAND = re.compile(r"^\$ (.*)\n((?:[^$].*\n)*)", re.MULTILINE)


def examples(page):
    """Returns the page's programs and shell sessions in order, as `[language, text]`."""
    found = []
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python" and not NEW_PROGRAM.match(text):
            program = next(each for each in reversed(found) if each[0] == "python")
            program[1] += text
        elif language in ("python", "console"):
            found.append([language, text])
    return found


def run_examples(page, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "text": True, "timeout": 300}

    def run(line):
        done = subprocess.run(line, shell=True, capture_output=True, **options)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    found = examples(page)
    assert found, f"{page.name} has no example"
    for language, text in found:
        if language == "python":
            name = NEW_PROGRAM.match(text)[1] or "example.py"
            checked = RAISES.sub(r"with __import__('pytest').raises(\2): \1", text)
            (folder / name).write_text(checked)
            run(f"python {name}")
        else:
            for line, shown in COMMAND.findall(text):
                printed = run(line)
                matches = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
                assert matches or not shown, f"{line} printed:\n{printed}"
