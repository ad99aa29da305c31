"""Writes the golden archives that need no torch and are missing from the folder given."""

import contextvars
import functools
import multiprocessing
import os
import queue
import random
import sys
import threading
import types
import typing
import weakref
from pathlib import Path

import numpy as np
import user_module

import achar


class Measured(np.ndarray):
    pass


def arrays():
    measured = np.arange(3.0).view(Measured)
    measured.unit = "m"
    masked = np.ma.array([1, 2, 3], mask=[0, 1, 0], fill_value=-7, hard_mask=True)
    noted = np.ones(2, np.dtype("i2", metadata={"unit": "s"}))
    return {"measured": measured, "masked": masked, "noted": noted}


class Node:
    def __init__(self, name):
        self.name, self.peers = name, {}

    def __hash__(self):
        return hash(self.name)

    def __eq__(self, other):
        return self.name == other.name

    def greet(self):
        return f"I am {self.name}"


class Jobs(queue.Queue):
    def __init__(self):
        super().__init__(3)


class Missing:
    def __reduce__(self):
        return "MISSING"


MISSING = Missing()
UNSET = object()


def objects():
    import wrapt
    from typing_extensions import TypeAliasType

    class Tagged(wrapt.ObjectProxy):
        def __init__(self, wrapped, tag):
            super().__init__(wrapped)
            self._self_tag = tag

    node = Node("a")
    node.peers[node] = 1
    node.group = frozenset([node])
    waiting = Jobs()
    waiting.put("first"), waiting.put("second")
    thread = threading.Thread(name="loader", daemon=True)
    thread.start(), thread.join()
    with open(os.devnull) as closed:
        pass
    module = types.ModuleType("settings")
    module.rate = 0.5
    buffer = bytearray(range(8))
    item = typing.TypeVar("item")
    # Importing gave the lambda an absolute path, which has no place in the repository.
    (shift,) = user_module.shifts
    shift.__code__ = shift.__code__.replace(co_filename="user_module.py")
    return {
        "node": node,
        "method": node.greet,
        "queue": waiting,
        "thread": thread,
        "closed": closed,
        "variable": contextvars.ContextVar("depth", default=4),
        "dead": weakref.ref(Node("gone")),
        "buffer": buffer,
        "view": memoryview(buffer)[2:6].cast("B", (2, 2)),
        "sentinel": UNSET,
        "singleton": MISSING,
        "module": module,
        "code": (lambda: 6 * 7).__code__,
        "shift": shift,
        "proxy": Tagged([1, 2], "pair"),
        "alias": TypeAliasType("Items", list[item], type_params=(item,)),
        "forward": typing.ForwardRef("Later"),
    }


def write_external(path):
    corpus = ["left", "out"]
    achar.save({"corpus": corpus, "epoch": 2}, path, external={"corpus": corpus})


def write_annotator(path):
    """Only Python 3.14 and later make `__annotate__` functions."""

    def scale(x: int) -> float: ...

    achar.save(scale.__annotate__, path)


def write_sentinel(path):
    """Only Python 3.15 and later have these types."""
    script = vars(sys.modules["__main__"])
    exec("UNSET = sentinel('UNSET', repr='<unset>'); OPTIONS = frozendict(rate=UNSET)", script)
    achar.save(script["OPTIONS"], path)


def write_recursive_alias(path):
    """Only Python 3.12 and later have the statement."""
    scope = {"__name__": "__main__"}
    exec("type Tree = list[Tree] | int", scope)
    achar.save(scope["Tree"], path)


def write_tables(path):
    import pandas as pd
    from scipy import sparse

    with pd.option_context("mode.string_storage", "python"):
        columns = {
            "count": pd.array([1, None], "Int32"),
            "size": pd.Categorical(["big", "small"], ["small", "big"], ordered=True),
            "when": pd.date_range("2000-01-01", periods=2, tz="UTC").tz_convert("Asia/Tokyo"),
            "name": pd.array(["né", None], "string[python]"),
        }
        mixed = pd.DataFrame(columns, pd.RangeIndex(2, 6, 2, name="row"))
        mixed.attrs["source"] = "golden"
        levels = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["letter", "number"])
        days = pd.date_range("2000-01-01", periods=2, name="day")
        grid = np.array([[0, 1.5], [2.5, 0]])
        tables = {
            "mixed": mixed,
            # Only a wide frame is stored as one matrix.
            "matrix": pd.DataFrame(np.eye(2, 300, dtype=np.int8), levels),
            "series": pd.Series([3, 4], days, name="sales"),
            "sparse": [sparse.csr_array(grid), sparse.coo_matrix(grid), sparse.dia_array(grid)],
        }
        achar.save(tables, path)


def write_arrow(path):
    import pandas as pd

    # Only a long column keeps the layout of Arrow.
    achar.save(pd.array(["né", None, "", "text"] * 256, "string[pyarrow]"), path, compress=True)


def write_jax(path):
    import jax

    values = jax.numpy.arange(3, dtype="bfloat16")
    achar.save({"array": values, "weak": jax.numpy.asarray(2.0), "key": jax.random.key(5)}, path)


def write_keras(path):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    layer = keras.layers.Dense(1, kernel_initializer="ones", name="sum")
    achar.save(keras.Sequential([keras.Input((3,)), layer]), path)


def write_registered(path):
    import flax.struct

    @flax.struct.dataclass
    class Point:
        x: int
        unit: str = flax.struct.field(pytree_node=False)

    achar.save(Point(3, "m"), path)


results = achar.cache("results", max_bytes=1 << 20)
# The folder is made absolute. A relative one lets a test keep the results in a folder of its own.
results._folder = Path("results")


@results
def square(x):
    print("square", x)
    return x * x


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    @results
    def scale(self, x):
        print("scale", x)
        return self.factor * x


def cached():
    return {"function": square, "object": Scaler(3), "decorator": results}


def write_awaited(path):
    decorator = achar.cache("results", ignore=["label"])
    decorator._folder = Path("results")

    @decorator
    async def cube(x, label=""):
        return x**3, label

    achar.save(cube, path)


def raised(function, *args, **keywords):
    try:
        function(*args, **keywords)
    except achar.Error as error:
        return error.with_traceback(None)


def public():
    """What a program can hold of achar itself, as `from achar import save` makes it do."""
    random.seed(1)
    np.random.seed(1)
    registry = [name for name in achar.pickle.__all__ if name.endswith("by_value")]
    clashing = {"a.b": np.ones(1), "a": {"b": np.ones(1)}}
    placeholder = achar.Placeholder("Net", "it is gone")
    return {
        "names": {name: getattr(achar, name) for name in achar.__all__ if name != "load_into"},
        "pickle": {name: getattr(achar.pickle, name) for name in ["dumps", "Pickler", *registry]},
        "partial": functools.partial(achar.save, compress=True),
        "store": achar.Checkpoints("/runs", keep=2, best="max"),
        "random": achar.RandomState(),
        "wrapped": achar.wrap(lambda x: x + 1),
        "error": achar.CorruptError("a bad checksum"),
        "argument error": raised(achar.export, clashing, "unwritten.safetensors"),
        "placeholder errors": [type(raised(placeholder)), type(raised(getattr, placeholder, "x"))],
    }


def write_stream(path):
    stream = {"cached": cached(), "save": achar.save, "array": np.arange(3), "add": lambda x: x + 1}
    path.write_bytes(achar.pickle.dumps(stream))


def write_captured(path):
    os.environ["GOLDEN_TOKEN"] = "made-up-0123456789"
    header, settings = f"Bearer {os.environ['GOLDEN_TOKEN']}", {"size": 4, "unread": 5}
    achar.save([lambda: (header, settings["size"]), lambda: __file__], path)


def write_diverged(path):
    store = achar.Checkpoints(path, keep=1, best="max")
    for step, value in enumerate([1, 2, np.nan], 1):
        store.save({"w": np.array([value, -np.inf])}, step, metric=step, compress=True)


def write_shared_by_ranks(path):
    os.environ.update(RANK="0", WORLD_SIZE="2")
    random.seed(0)
    store = achar.Checkpoints(path)
    store.resume()
    random.random()
    store.save(None, 1)
    del os.environ["RANK"], os.environ["WORLD_SIZE"]


def write_captured_function(path):
    import sacred

    experiment = sacred.Experiment("golden", interactive=True, save_git_info=False)
    experiment.add_config(seed=1, scale=3)
    scaled = experiment.capture(lambda number, scale: number * scale)
    experiment.main(lambda: achar.save(scaled, path))
    experiment.run()


def write_managed(path):
    with multiprocessing.Manager() as manager:
        seen = manager.list([1])
        held = manager.dict(seen=seen), manager.Namespace(best=0.5), manager.Value("i", 3)
        achar.save([*held, manager.Lock(), seen], path)


def floats():
    """Has every filter and width of the float codec, a padded block and an index."""
    steps = np.arange(8192)
    return {
        "nibbles": np.where(steps == 5, 2.0**-60, 1 + steps % 97).astype("f4"),
        "rotated": (-(2.0 ** (steps[:999] % 99))).astype("f4"),
        "halves": (steps[:999] % 7).astype("f2"),
        "wide": steps[:300],
        "bytes": steps.astype("u1"),
        "blocks": np.arange(3, dtype="f4").repeat(200_000),
    }


WRITERS = {
    "floats.npz": lambda path: achar.save(floats(), path, compress="floats"),
    "sacred.npz": write_captured_function,
    "arrays.npz": lambda path: achar.save(arrays(), path),
    "objects.npz": lambda path: achar.save(objects(), path),
    "external.npz": write_external,
    "annotator.npz": write_annotator,
    "recursive-alias.npz": write_recursive_alias,
    "sentinel.npz": write_sentinel,
    "tables.npz": write_tables,
    "arrow.npz": write_arrow,
    "jax.npz": write_jax,
    "keras.npz": write_keras,
    "registered.npz": write_registered,
    "diverged": write_diverged,
    "cached.npz": lambda path: achar.save(cached(), path),
    "awaited.npz": write_awaited,
    "public.npz": lambda path: achar.save(public(), path),
    "stream.pkl": write_stream,
    "captured.npz": write_captured,
    "shared-by-ranks": write_shared_by_ranks,
    "managed.npz": write_managed,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or WRITERS:
        if not (path := Path(sys.argv[1], name)).exists():
            WRITERS[name](path)
