"""Gathers all that a walk cannot save into one error."""

from achar._errors import SaveError
from achar._objects import ADVICE

_MOST_LISTED = 30
_MOST_ALIKE = 5
_LONGEST_LINE = 400


class Failures:
    def __init__(self, first: SaveError) -> None:
        self._first = first
        self._listed: list[tuple[str, type]] = []
        self._unlisted = 0

    def add(self, error: SaveError, obj: object) -> None:
        """List only a few of each class, so that a thousand alike do not hide another."""
        alike = sum(cls is type(obj) for _, cls in self._listed)
        if len(self._listed) < _MOST_LISTED and (alike < _MOST_ALIKE or "[" not in error.path):
            reason = str(error).replace(ADVICE, "").partition("\n")[0].rstrip()
            self._listed.append((reason[:_LONGEST_LINE], type(obj)))
        else:
            self._unlisted += 1

    def error(self, is_complete: bool) -> SaveError:
        """Return the first error, with the others added to its text."""
        lines = [line for line, _ in self._listed]
        if self._unlisted:
            lines.append(f"and {'' if is_complete else 'at least '}{self._unlisted} more")
        if lines:
            others = "\n  ".join(["These cannot be saved either:", *lines])
            self._first.args = (f"{Exception.__str__(self._first)}\n{others}",)
        return self._first
