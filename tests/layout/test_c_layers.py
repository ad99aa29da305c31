"""The C folders keep to the layers that docs/internals/architecture.md describes."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INCLUDE_PATH = [ROOT / folder for folder in ("include", "src", "cli", "python/ext")]

# Highest first. A folder may use the layers below its own, and no other folder of its own layer.
LAYERS = [
    "cli python/ext/*",
    "cli/commands",
    "cli/support python/ext/common",
    "src/api",
    "src/ops/convert src/ops/diff src/ops/repair",
    "src/ops src/ops/export",
    "src/formats",
    "src/formats/*",
    "src/read/torch",
    "src/read src/write",
    "src/syntax/npy src/syntax/pickle",
    "src/syntax/json src/syntax/zip",
    "src/syntax/floats",
    "src/syntax",
    "src/io",
    "src/tensor",
    "src/base",
    "include",
]
DEPTH = {
    folder: depth
    for depth, layer in enumerate(LAYERS)
    for pattern in layer.split()
    for folder in ROOT.glob(pattern)
}
FOLDERS = sorted({file.parent for top in INCLUDE_PATH for file in top.rglob("*.[ch]")})

each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda f: str(f.relative_to(ROOT)))


def includes(folder):
    """Yields each file with each header of the project that it includes."""
    for file in folder.glob("*.[ch]"):
        for name in re.findall(r'#\s*include "(.+)"', file.read_text()):
            header = next(top / name for top in [folder, *INCLUDE_PATH] if (top / name).exists())
            yield file, header


@each_folder
def test_a_folder_uses_only_the_layers_below_it(folder):
    assert folder in DEPTH, "a new folder needs a place in LAYERS"
    for file, header in includes(folder):
        assert header.parent == folder or DEPTH[header.parent] > DEPTH[folder], (file, header)


@each_folder
def test_a_folder_is_small(folder):
    assert len(list(folder.glob("*.[ch]"))) <= 25


def test_only_the_extensions_include_python():
    for folder in FOLDERS:
        if not folder.is_relative_to(ROOT / "python"):
            for file in folder.glob("*.[ch]"):
                assert not re.search(r"#\s*include.*(Python|common/\w+)\.h", file.read_text()), file
