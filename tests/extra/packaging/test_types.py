"""What a type checker makes of the installed package."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import achar
from achar._load.options import LoadOptions, RestoreOptions
from achar._save.api import SaveOptions
from achar._state.in_place import restore_into


def test_mypy_accepts_correct_calls_and_rejects_mistakes(tmp_path):
    # Checking the libraries that achar's own modules import would take minutes.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\n"
        "[mypy-torch.*,transformers.*,lightning.*,jax.*,ray.*,dask.*,datasets.*]\n"
        "follow_imports = skip\n"
    )
    program = Path(__file__).with_name("typed_program.py")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("declared", "function"),
    [(SaveOptions, achar.save), (LoadOptions, achar.load), (RestoreOptions, restore_into)],
)
def test_options_that_are_passed_on_are_declared_as_they_are_taken(declared, function):
    parameters = inspect.signature(function).parameters.values()
    taken = {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert declared.__annotations__ == taken
