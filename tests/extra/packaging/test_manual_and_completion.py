"""The manual page and the completion scripts that pip installed. Needs groff, bash and zsh."""

import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest

SHARE = Path(sys.prefix) / "share"
# Ctrl-T prints the line as it stands between brackets, and clears it.
SHELLS = {
    "bash": (
        ["bash", "--norc", "-i"],
        f"source '{SHARE}/bash-completion/completions/achar'; "
        """bind -x '"\\C-t": printf "\\x3c<%s>\\x3e" "$READLINE_LINE"; READLINE_LINE='""",
    ),
    "zsh": (
        ["zsh", "-f", "-i"],
        f"fpath+='{SHARE}/zsh/site-functions'; autoload compinit; compinit -u -D; bindkey -e; "
        """tell() { printf '\\x3c<%s>\\x3e' "$BUFFER"; BUFFER= }; zle -N tell; bindkey ^T tell""",
    ),
}


def test_the_manual_has_all_the_help_and_no_fault(command):
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", SHARE / "man/man1/achar.1"]
    done = subprocess.run(groff, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    page = " ".join(done.stdout.split())
    names = re.findall(r"^  (\w+) ", command("--help").stdout, re.MULTILINE)
    assert "diff" in names
    for name in names:
        for line in command(name, "--help").stdout.splitlines():
            line = line.removeprefix("usage:").removeprefix("options:").replace("`", "")
            assert " ".join(line.split()) in page


@pytest.fixture(scope="module", params=SHELLS)
def complete(request, tmp_path_factory):
    """Types text and a tab into an interactive shell, and returns the line that this makes."""
    home = tmp_path_factory.mktemp("home")
    (home / "runs").mkdir()
    for name in "my model.pt", "runner.npz":
        (home / name).touch()
    program, setup = SHELLS[request.param]
    process, terminal = pty.fork()
    if not process:
        os.chdir(home)
        os.execvpe(program[0], program, {"PATH": os.defpath, "HOME": str(home), "TERM": "dumb"})

    def ask(keys):
        os.write(terminal, keys.encode())
        shown = ""
        while not (line := re.search("<<(.*)>>", shown)):
            assert select.select([terminal], [], [], 60)[0], shown
            shown += os.read(terminal, 4096).decode()
        return line[1]

    ask(setup + "; printf '\\x3c<>\\x3e'\n")
    yield lambda text: ask(f"achar {text}\t\x14").removeprefix("achar ").rstrip()
    os.close(terminal)
    os.waitpid(process, 0)


@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("veri", "fy"),
        ("--vers", "ion"),
        ("--print z", "sh"),
        ("ls my", "\\ model.pt"),
        ("diff runner.npz --json my", "\\ model.pt"),
        ("log ru", "ns/"),
        ("verify runner.npz --fi", "nite"),
        ("ls --fi", ""),
        ("ls --js", "on"),
        ("ls --select my", ""),
        ("convert --unw", "rap"),
        ("convert --dtype bf", "loat16"),
        ("convert --dtype=float8_e8", "m0fnu"),
        ("convert --compress=", "floats"),
        ("convert --compress my", "\\ model.pt"),
    ],
)
def test_the_shell_completes(complete, typed, added):
    assert complete(typed) == typed + added
