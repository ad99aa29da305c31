"""Functions and classes defined in the cells of a real IPython shell."""

import json

import pytest

SHELL = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
for cell in json.loads(sys.argv[1]):
    result = shell.run_cell(cell, store_history=True)
    if not result.success:
        sys.exit(f"{cell}\\n{result.error_before_exec or result.error_in_exec!r}")
"""

DEFINITIONS = [
    "import achar, dataclasses, math, os.path\nGAIN = 2",
    "%pwd\n@dataclasses.dataclass\nclass Model:\n    width: int = 3\n"
    "    def size(self):\n        return math.floor(self.width * GAIN)",
    "import json\ndef describe(model):\n    return json.dumps(model.size())\n"
    "halve = lambda x: x / GAIN\nhalve(4)",
    "import asyncio\nawait asyncio.sleep(0)\nclass Wide(Model):\n"
    "    def size(self):\n        return super().size() + 1",
]
SAVE = "achar.save((Wide(), describe, halve), 'cells.npz')"
LOAD = "model, *functions = achar.load('cells.npz', trust=True{})"


@pytest.fixture
def run_cells(run_script, tmp_path):
    return lambda *cells: run_script(SHELL, json.dumps(cells), env={"IPYTHONDIR": str(tmp_path)})


def test_cells_load_in_a_script_with_their_source(run_cells, run_script):
    run_cells(*DEFINITIONS, SAVE)
    run_script(
        """
        import achar, inspect
        from achar._objects.functions import marshalling
        marshalling.MAGIC_NUMBER = b"else"  # As another Python, which compiles the source.
        model, describe, halve = achar.load("cells.npz", trust=True)
        assert (describe(model), halve(4)) == ("7", 2)
        assert "json.dumps(model.size())" in inspect.getsource(describe)
        """
    )


def test_cells_load_in_a_later_session(run_cells):
    run_cells(*DEFINITIONS, SAVE)
    run_cells(
        "import achar, pytest",
        LOAD.format("") + "\nassert model.size() == 7",
        *DEFINITIONS,
        LOAD.format("") + "\nassert type(model) is Wide and functions == [describe, halve]",
        DEFINITIONS[3].replace("+ 1", "+ 10"),
        "with pytest.raises(achar.LoadError, match='class Wide'):\n    " + LOAD.format(""),
        LOAD.format(", code='current'") + "\nassert model.size() == 16",
    )


def test_an_instance_from_before_its_cell_was_run_again(run_cells):
    run_cells(
        *DEFINITIONS,
        "old = Wide()",
        DEFINITIONS[3],
        "achar.save(old, 'old.npz')\nassert type(achar.load('old.npz', trust=True)) is Wide",
    )
