"""Translates a name stored in a file to the name under which it is imported now."""

from collections.abc import Mapping

from achar._trust.host import Name, dotted, python3_name

# Private homes that differ between the releases of a library.
_MOVED_MODULES = {"pathlib._local": "pathlib", "torch.tensor": "torch._tensor"}
_MOVED_NAMES = {
    # Only dill's unpickler knows these two.
    ("__builtin__", "NoneType"): ("types", "NoneType"),
    ("__builtin__", "__main__"): ("__main__", "__dict__"),
    ("numpy.matrixlib.defmatrix", "matrix"): ("numpy", "matrix"),
    ("pandas._libs.tslibs.nattype", "__nat_unpickle"): ("pandas", "Timestamp"),  # Of None, NaT.
    ("pandas.core.arrays.sparse.dtype", "SparseDtype"): ("pandas", "SparseDtype"),
    ("pandas.core.internals.blocks", "new_block"): ("pandas._libs.internals", "_unpickle_block"),
    **{
        ("pandas.core.indexes.numeric", f"{kind}64Index"): ("pandas", "Index")
        for kind in ("Float", "Int", "UInt")
    },
    **{
        ("scipy.sparse._arrays", f"{layout}_array"): (f"scipy.sparse._{layout}", f"{layout}_array")
        for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    },
    ("torch.storage", "_UntypedStorage"): ("torch.storage", "UntypedStorage"),
}


class MovedNames:
    """Applies `rename=`. The longest key that is the name, or a dotted prefix of it, wins."""

    def __init__(self, moves: Mapping[str, str] | None = None) -> None:
        moves = {} if moves is None else moves
        if not isinstance(moves, Mapping) or not all(
            isinstance(name, str) and name for move in moves.items() for name in move
        ):
            raise TypeError('rename= maps dotted names to dotted names, as {"old.Net": "new.Net"}')
        self._moves = sorted(moves.items(), key=lambda move: -len(move[0]))

    def moved(self, name: str) -> str:
        """Return the new name for a dotted name."""
        for old, new in self._moves:
            if name == old or name.startswith(f"{old}."):
                return new + name[len(old) :]
        return name

    def current(self, name: Name, protocol: int) -> Name:
        """Translate a stored name. A moved one is split at its last dot, which is only a guess."""
        if (moved := self.moved(dotted(name))) != dotted(name):
            module, _, word = moved.rpartition(".")
            return module or "builtins", word
        name = _MOVED_NAMES.get(name, name)
        module, qualname = python3_name(*name) if protocol < 3 else name
        name = _MOVED_MODULES.get(module, module), qualname
        return _MOVED_NAMES.get(name, name)
