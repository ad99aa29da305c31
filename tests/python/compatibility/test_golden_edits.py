"""The digests in a released checkpoint still tell an unedited script from an edited one."""

import subprocess
import sys
from pathlib import Path

import pytest

import achar
from achar import _rebuild

GOLDEN = Path(__file__).parents[2] / "golden"
SCRIPT = (GOLDEN / "training.py").read_text()
RESUMED = "1 2.0 of 4 Config(rate=0.5, tags=['base']) 0.25 101\n"


@pytest.fixture(params=["source", "bytecode"])
def resume(request, tmp_path):
    """Runs a script on the golden checkpoint. One that comes through a pipe has no source."""
    if request.param == "bytecode" and sys.version_info[:2] != (3, 11):
        pytest.skip("the stored bytecode is that of Python 3.11")

    def run(script):
        (tmp_path / "training.py").write_text(script)
        name = "training.py" if request.param == "source" else "-"
        command = [sys.executable, name, GOLDEN / "1" / "training"]
        return subprocess.run(command, input=script, cwd=tmp_path, capture_output=True, text=True)

    run.has_source = request.param == "source"
    return run


def edited(old, new):
    assert SCRIPT.count(old) == 1
    return SCRIPT.replace(old, new)


@pytest.mark.parametrize("heading", ["", "# A comment moves every line.\n\n"])
def test_the_unedited_script_resumes(resume, heading):
    done = resume(heading + SCRIPT)
    assert (done.stdout, done.stderr) == (RESUMED, "")


@pytest.mark.parametrize(
    ("old", "new", "culprit"),
    [
        ("part**power", "part * power", "function gradient"),
        ("power=1", "power=2", "function gradient"),
        ("min(step, 3)", "min(step, 4)", "function warmup"),
        ("factor**step", "factor * step", "function decay.<locals>.schedule"),
        ("x * 2", "x * 3", "function double"),
        ("Model.steps += 1", "Model.steps += 2", "class Model"),
        ("WIDTH = 4", "WIDTH = 5", "class Model"),
        ("rate: float = 0.5", "rate: float = 0.25", "class Config"),
        ('["base"]', '["other"]', "class Config"),
        ("COOL = 2", "COOL = 3", "class Phase"),
    ],
)
def test_an_edit_is_refused(resume, old, new, culprit):
    done = resume(edited(old, new))
    assert f"LoadError: the {culprit} in this script differs" in done.stderr


def test_an_edited_lambda_is_refused(resume):
    done = resume(edited("loss + 100", "loss + 200"))
    # Only the source can show a lambda that no name leads to.
    assert ("was edited in this script" in done.stderr) == resume.has_source
    assert done.stdout == ("" if resume.has_source else RESUMED)


class Call:
    """Is saved as a call, as a later release might write it."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


LATER_FUNCTION = Call(_rebuild.function_choose, abs, "named", "gradient", "syntax:bytecode:2")
LATER_CLASS = Call(
    _rebuild.cls_begin,
    *("plain", type, ("__main__", "Model", "Model"), (object,), (None,), False),
    *({"version": 2}, ((b"holder",), b"!")),
)


@pytest.mark.parametrize("later", [LATER_FUNCTION, LATER_CLASS], ids=["function", "class"])
def test_digests_of_a_later_version_are_not_taken_for_an_edit(later, run_script, tmp_path):
    achar.save(later, tmp_path / "later.npz")
    script = """
        import achar

        def gradient(): ...

        class Model: ...

        assert achar.load("later.npz", trust=True, code="current") in (gradient, Model)
        assert achar.load("later.npz", trust=True, code="saved") not in (gradient, Model)
        try:
            achar.load("later.npz", trust=True)
        except achar.LoadError as error:
            print(error)
    """
    assert "digests of version 2" in run_script(script)
