"""Keeps the settings that a tokenizer leaves out of its JSON."""

from typing import TYPE_CHECKING, Any

from achar._objects.attributes import instance_dict
from achar._objects.stdlib.dropped import with_attributes

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> "Reducer | None":
    return _reduce if hasattr(cls, "encode_special_tokens") else None


def _reduce(tokenizer: Any, session: "Session") -> Any:
    settings = {"encode_special_tokens": True} if tokenizer.encode_special_tokens else {}
    return with_attributes(tokenizer, settings | instance_dict(tokenizer))
