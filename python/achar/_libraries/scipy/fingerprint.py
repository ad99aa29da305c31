"""Fingerprints SciPy's objects without the tables that they fill when first asked."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from achar._fingerprint.instances import without
from achar._native.walk import Named, Recipe

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_HULL_TABLES = ("_transform", "_vertex_neighbor_vertices", "_vertex_to_simplex", "_vertices")


def reducer_for(cls: type) -> "Reducer | None":
    spatial = sys.modules.get("scipy.spatial")
    if spatial and issubclass(cls, spatial.Delaunay | spatial.ConvexHull):
        return _reduce_hull
    return _reduce_tree if spatial and issubclass(cls, spatial.cKDTree) else None


def _reduce_hull(hull: Any, session: "Session") -> Recipe:
    state = {name: value for name, value in vars(hull).items() if name not in _HULL_TABLES}
    return Recipe(type(hull), (), state)


def _reduce_tree(tree: Any, session: "Session") -> Recipe:
    """Leave out the nodes, which hold addresses. The order of the points shows how it was split."""
    names = "data", "leafsize", "boxsize", "indices", "size"
    added = {
        name: value for name, value in getattr(tree, "__dict__", {}).items() if name != "_tree"
    }
    return Recipe(type(tree), tuple(Named(name, getattr(tree, name)) for name in names), added)


def _drop_caches(twin: Any, session: "FingerprintSession") -> None:
    without(*(name for name in vars(twin) if name.endswith("_cache")))(twin, session)


def _trim_spline(twin: Any, session: "FingerprintSession") -> None:
    """Cut FITPACK's arrays to the number of knots, past which they are not initialized."""
    if data := vars(twin).get("_data"):
        *given, count, knots, coefficients, residual, _, _, status = data
        coefficients = np.asarray(coefficients)[: count - data[5] - 1]
        twin._data = *given, knots[:count], coefficients, residual, status


REVISERS = {
    "BarycentricInterpolator": without("_diff_baryint", "_diff_cij"),
    "UnivariateDistribution": _drop_caches,
    "UnivariateSpline": _trim_spline,
}
