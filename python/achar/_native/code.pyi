"""The recipe for an ordinary closure, made with no Python call."""

from types import FunctionType
from typing import Any

from achar._objects import Reducer
from achar._objects.walk.session import Session

def follow_plan(rules: Reducer, function: FunctionType, session: Session, /) -> Any:
    """The recipe for a function by its code's plan, or else what `rules` answers."""
