"""Chooses kinds for the objects of accelerate that the general rules would misclassify."""

from typing import Any

from achar._state import kinds


def kind_of_class(cls: type) -> Any:
    bases = {base.__name__ for base in cls.__mro__}
    if not bases.isdisjoint(("GeneralTracker", "AcceleratorState", "PartialState")):
        return kinds.LEFT_ALONE
    # A prepared loader has a `state_dict` method that works only over torchdata's loader.
    return kinds.INSTANCE if "DataLoaderAdapter" in bases else NotImplemented
