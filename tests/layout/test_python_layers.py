"""`python/achar` keeps to the layers that docs/internals/architecture.md describes."""

import ast
import re
import subprocess
import sys
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from achar import _libraries, _rebuild

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "achar"

# From the bottom up. A module imports only from its own layer and from those before it.
LAYERS = [
    "achar",
    "achar._libraries",
    "achar._rebuild",
    "achar._errors",
    "achar._native",
    "achar._io",
    "achar._arrays",
    "achar._formats",
    "achar._objects",
    "achar._trust",
    "achar.pickle",
    "achar._fingerprint",
    "achar._load",
    "achar._save",
    "achar._state",
    "achar._positions",
    "achar._libraries.*",
    "achar._cache",
    "achar._checkpoints",
    "achar._run",
    "achar._session",
    "achar.integrations",
    "achar.__main__",
]
MOST_LOOSE_MODULES = 10
MOST_FILES_IN_A_FOLDER = 25

PATHS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
TREES = {module: ast.parse(path.read_text()) for module, path in PATHS.items()}


def running_nodes(node):
    """Every node, inside functions too, but for those that only a type checker reads."""
    yield node
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from running_nodes(child)


def imports_of(module):
    """The modules that it imports, by a statement or by a constant name."""
    for node in running_nodes(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in PATHS else node.module for name in names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (each.value for each in node.args[:1] if isinstance(each, ast.Constant))


EDGES = sorted(
    {(module, other) for module in PATHS for other in imports_of(module) if other in PATHS}
)


def layer_of(module):
    words = module.split(".")
    is_library = len(words) > 2 and words[1] == "_libraries"
    return LAYERS.index("achar._libraries.*" if is_library else ".".join(words[:2]))


def library_of(module):
    return module.split(".")[2] if LAYERS[layer_of(module)] == "achar._libraries.*" else None


def package_of(module):
    """A loose module counts as a package of its own."""
    is_inside = PATHS[module].name != "__init__.py" and PATHS[module].parent != PACKAGE
    return module.rpartition(".")[0] if is_inside else module


def test_no_module_imports_from_a_higher_layer():
    assert [edge for edge in EDGES if layer_of(edge[0]) < layer_of(edge[1])] == []


def test_packages_form_no_cycle():
    graph = defaultdict(set)
    for module, other in EDGES:
        graph[package_of(module)] |= {package_of(other)} - {package_of(module)}
    TopologicalSorter(graph).prepare()


def test_a_library_is_reached_only_through_the_registry():
    direct = [edge for edge in EDGES if library_of(edge[1]) not in (None, library_of(edge[0]))]
    assert [edge for edge in direct if not edge[0].startswith("achar.integrations")] == []


def test_only_one_package_gets_hold_of_torch():
    fetching = re.compile(r"""sys\.modules(\.get\(|\[)["']torch\b""")
    holders = {
        module
        for module, path in PATHS.items()
        if fetching.search(path.read_text())
        or any(other.partition(".")[0] == "torch" for other in imports_of(module))
    }
    homes = "achar._libraries.torch.", "achar.integrations."
    assert {module for module in holders if not module.startswith(homes)} == set()


def test_each_library_has_one_home_and_one_row():
    assert {library_of(module) for module in PATHS} - {None} == _libraries.LIBRARIES.keys()
    for library, row in _libraries.LIBRARIES.items():
        assert {f"achar._libraries.{library}.{hook}" for hook in row.hooks.split()} <= PATHS.keys()
        # Importing one hook must not bring in the library, or the other hooks.
        assert list(imports_of(f"achar._libraries.{library}")) == []


def test_each_stored_name_is_defined_in_its_home():
    for name, row in _rebuild.ROWS.items():
        assert name in [getattr(node, "name", None) for node in TREES[row.home].body], row


def test_folders_stay_small():
    sizes = Counter(path.parent for path in PATHS.values())
    assert sizes[PACKAGE] <= MOST_LOOSE_MODULES
    assert [folder for folder, size in sizes.items() if size > MOST_FILES_IN_A_FOLDER] == []


def test_the_manual_maps_every_package_and_hook():
    manual = (ROOT / "docs/internals/architecture.md").read_text()
    folders = {f"{path.parent.name}/`" for path in PATHS.values()}
    hooks = {f"| `{hook}`" for row in _libraries.LIBRARIES.values() for hook in row.hooks.split()}
    assert [name for name in sorted(folders | hooks) if name not in manual] == []


def modules_imported_by(source):
    script = f"import sys; before = set(sys.modules); {source}; print(*sys.modules.keys() - before)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_achar_imports_nothing_else():
    assert modules_imported_by("import achar") == {"achar"}


@pytest.mark.parametrize(
    "use",
    [
        "achar.pickle.loads(achar.pickle.dumps(lambda: range(3)))",
        "file = io.BytesIO(); achar.save([range(3)], file); file.seek(0); achar.load(file)",
        "achar.fingerprint(lambda: range(3))",
        "achar.Checkpoints, achar.RandomState, achar.cache, achar.open, achar.wrap",
    ],
)
def test_plain_objects_need_neither_numpy_nor_torch(use):
    assert not {"numpy", "torch"} & modules_imported_by(f"import io, achar; {use}")
