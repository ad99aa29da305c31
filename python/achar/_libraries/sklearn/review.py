"""What `trust=["sklearn.*"]` leaves out, from a reading of scikit-learn 1.9. It imports nothing."""


def _within(*names: str) -> tuple[str, ...]:
    return tuple(f"sklearn.{name}." for name in names)


LEFT_OUT = _within(
    "callback",  # A monitor opens a socket when its state is set, and a progress bar is a thread.
    "datasets",  # These read and download files.
    "externals",
    "model_selection._search.ParameterSampler",  # Iterating it calls methods of what it holds.
    "tree._export",  # It writes files.
    "utils._available_if",  # It copies the attributes of a function, and calls it.
    "utils._mocking",
    "utils._set_output.check_library_installed",  # It imports any module, as does the next.
    "utils.discovery",
    "utils.parallel",  # It starts processes, and calls the functions that it is given.
    "utils.validation.check_memory",  # It makes folders.
)
"""The prefixes of the names that no wildcard covers and no error suggests."""

CONSTRUCTED = _within(
    "_loss._loss",
    "exceptions",
    "linear_model._sgd_fast",
    "neighbors._quad_tree",
    "tree._criterion",
    "tree._tree.Tree",
    "utils._encode.MissingValues",
)
"""The prefixes of the classes that are pickled as a call with arguments.

No other may be called with any: the constructor of `BallTree`, for one, calls its metric.
"""

BLANK_MAKERS = frozenset(
    (f"sklearn.{module}", "newObj")
    for module in ("metrics._dist_metrics", "neighbors._ball_tree", "neighbors._kd_tree")
)
"""The functions that only call `__new__` of the class that they are given."""
