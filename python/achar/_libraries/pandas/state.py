"""Treats pandas objects as opaque values, since merely reading them fills internal caches."""

from typing import Any

import pandas as pd

from achar._state import kinds


def kind_of_class(cls: type) -> Any:
    holders = (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
    return kinds.OPAQUE if issubclass(cls, holders) else NotImplemented
