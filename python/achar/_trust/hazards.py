"""Tells which names amount to full trust, so that no error suggests them. It imports nothing.

A name of the standard library counts unless it is known to be harmless. Other packages are too many
for that, so only their known loaders, and the usual names of such functions, count.
"""

import re
import sys
from types import ModuleType
from typing import Any

from achar._trust import wildcards
from achar._trust.host import NAMED, Name, dotted, name_of

_HARMLESS_STANDARD = re.compile(
    r"(_?(operator|queue|random|struct)|builtins|cmath|collections(\.abc)?|datetime|decimal|enum"
    r"|fractions|heapq|ipaddress|itertools|math|numbers|pathlib|re|statistics|string|threading"
    r"|typing|urllib\.parse|uuid|_?weakref(set)?|zoneinfo)(\.[A-Za-z]\w*)+"
    r"|_?io\.(BytesIO|StringIO)|_thread\.(RLock|_local|allocate_lock)|http\.HTTPStatus"
    r"|logging\.(Formatter|LogRecord|getLogger)|re\._compile|time\.struct_time"
    r"|[\w.]+\.[A-Z]\w*(Error|Exception|Warning)"
)
_HARMFUL_STANDARD = re.compile(
    r"builtins\.(breakpoint|compile|exit|filter|globals|help|input|locals|map|quit|super|vars)"
    r"|itertools\.(accumulate|dropwhile|filterfalse|groupby|starmap|takewhile)"
    r"|_?operator\.(call|delitem|setitem)|typing\.get_type_hints"
)
_HARMFUL_WORD = re.compile(
    r"_*(attrgetter|curry|(del|get|set)attr|dump|eval|exec|import(_module|_string)?|instantiate"
    r"|loads?|load_(from_bytes|library)|locate|memmap|methodcaller|open|partial|[Pp]open|reduce"
    r"|save|system|unpickle_model|CloudpickleWrapper|File|HDFStore|\w*Unpickler)"
)
_HARMFUL_PREFIXES = (
    *("achar.export", "cffi.", "cloudpickle.", "dill.", "IPython.", "joblib.externals.", "pip."),
    *("ray.cloudpickle.", "setuptools.", "yaml."),
    # Their objects evaluate text or a pickle that they are given, such as a model's formula.
    *("formulaic.", "numba.", "numexpr.", "patsy.", "statsmodels.base.data.", "sympy."),
    *(f"numpy.{rest}" for rest in ("ctypeslib.", "distutils.", "f2py.", "testing.", "lib.npyio.")),
    *(f"numpy.{rest}" for rest in ("fromfile", "genfromtxt", "loadtxt", "save")),
    *(f"pandas.{rest}" for rest in ("compat.", "core.computation.", "io.", "read_", "to_pickle")),
    *(f"torch.{rest}" for rest in ("_inductor.", "from_file", "fx.", "hub.", "jit.", "package.")),
    *(f"torch.{rest}" for rest in ("multiprocessing.", "serialization.", "utils.data.datapipes.")),
    *(f"torch._dynamo.{rest}" for rest in ("aot_compile.", "guards.")),
    *(f"torch.utils.{rest}" for rest in ("bottleneck.", "collect_env.", "cpp_extension.")),
)
# SciPy's distributions pass a part of their state to `exec`.
_DISTRIBUTION = re.compile(r"scipy\.stats\.(?!_multivariate\.)(\w+\.)*(\w+_gen|rv_\w+)")


def is_full_trust(name: Name) -> bool:
    """Whether a file that may call this name could run any code, or open any file."""
    *path, last = name[1].split(".")
    if not last:  # A session imports this module, and its pickle cannot call that.
        return "__main__" in name[0].split(".")[1:]
    leaves_its_module = any(word.strip("_") in sys.stdlib_module_names for word in path)
    if leaves_its_module or _is_harmful(dotted(name)):
        return True
    found = _loaded(name)
    return isinstance(found, NAMED) and _is_harmful(name_of(found))


def _is_harmful(name: str) -> bool:
    package, *words = name.split(".")
    is_special = any(word.startswith("__") and word.endswith("__") for word in words)
    if is_special or _HARMFUL_WORD.fullmatch(words[-1]) or name.startswith(_HARMFUL_PREFIXES):
        return True
    if _DISTRIBUTION.fullmatch(name):
        return True
    if package in sys.stdlib_module_names:
        return bool(_HARMFUL_STANDARD.fullmatch(name) or not _HARMLESS_STANDARD.fullmatch(name))
    return wildcards.review_of(name) is not None and wildcards.is_left_out(name)


def _loaded(name: Name) -> Any:
    """Return what a name stands for, if its module has been imported."""
    found: Any = sys.modules.get(name[0])
    for word in name[1].split("."):
        found = vars(found).get(word) if isinstance(found, ModuleType | type) else None
    return found
