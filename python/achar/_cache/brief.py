"""Shows a call's arguments in brief, with no credential and no `repr` that could show one."""

import os
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from achar._save.credentials import Screen

_LONGEST = 300
_LONGEST_TEXT = 60
_MOST_ITEMS = 4
_DEPTH = 2
_BRACKETS: dict[type, str] = {dict: "{}", list: "[]", set: "{}", tuple: "()"}

_ALWAYS = "auth|authorization|cookies?|credentials?|pass(?:word|wd|phrase)?|pin|pwd|secret"
_IF_TEXT = f"{_ALWAYS}|(?:api)?key|sig|signature|token"
_SECRET_NAME = re.compile(rf"(?<![a-z])(?:{_ALWAYS})(?![a-z])", re.IGNORECASE)
_SECRET_NAME_OF_TEXT = re.compile(rf"(?:{_IF_TEXT})(?![a-z])", re.IGNORECASE)
_SECRET_TEXT = re.compile(rf"""(?:{_IF_TEXT})["']?\s*[=:]|\bBearer |://\S*:\S*@""", re.IGNORECASE)


def in_brief(arguments: Mapping[str, Any]) -> str:
    screen = Screen()
    shown = ", ".join(f"{name}={_show(one, name, screen)}" for name, one in arguments.items())
    return _cut(shown, _LONGEST)


def _show(value: Any, path: str, screen: Screen, depth: int = _DEPTH) -> str:
    """`path` has the names that lead to the value."""
    cls = type(value)
    if value is None or cls is bool:
        return str(value)
    if _SECRET_NAME.search(path):
        return "<hidden>"
    if cls in _BRACKETS:
        shown = []
        for item in islice(value, _MOST_ITEMS if depth else 0):
            text = _show(item, path, screen, depth - 1)
            if cls is dict:
                text += f": {_show(value[item], f'{path} {text}', screen, depth - 1)}"
            shown.append(text)
        return ", ".join(shown + ["..."] * (len(value) > len(shown))).join(_BRACKETS[cls])
    if issubclass(cls, str | os.PathLike):
        text = os.fsdecode(value)
        is_secret = _SECRET_NAME_OF_TEXT.search(path) or _SECRET_TEXT.search(text)
        return "<hidden>" if is_secret or screen.finds(text) else repr(_cut(text, _LONGEST_TEXT))
    shape = getattr(value, "shape", None) if hasattr(cls, "__array__") else None
    if shape == () or cls in (float, complex) or (cls is int and value.bit_length() < 200):
        return _cut(str(value), _LONGEST_TEXT)
    return f"<{cls.__name__} {tuple(shape)}>" if isinstance(shape, tuple) else f"<{cls.__name__}>"


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."
