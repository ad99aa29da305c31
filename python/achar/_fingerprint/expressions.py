"""Finds the variables that a string names, if it is a query, a formula or an expression.

Libraries such as pandas, patsy, numexpr and DuckDB look those up in their caller's frame. Prose and
single words are left out, since a message or a column is often named like an unrelated variable.
"""

import keyword
import re
from itertools import pairwise

EVALUATORS = frozenset(("dmatrix", "eval", "evaluate", "execute", "get_ipython", "sql"))
"""In code that passes anything to a function of these names, every string is an expression."""

HOLE = "?*"
"""Stands for each value in an f-string. A path with one is then a pattern for its files."""

# A word that is neither an attribute nor assigned to.
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*+(?!\s*=(?!=))")
_MARKED = re.compile(r"[@${]([^\W\d]\w*)")
_OPERATOR = re.compile(r"[~+*<>=(\[|&^]|\w [-/%] \w")
_SQL = re.compile(r"\s*(?:from|(?:select|with)\s.*\bfrom)\s", re.IGNORECASE | re.DOTALL)
_QUOTED = re.compile(r"""(['"`]).*?\1""")
_TOKEN = re.compile(r"\w+|[^ ]")


def names_in(text: str, *, is_evaluated: bool = False) -> list[str]:
    """Return the words of `text` that may stand for variables."""
    is_expression = is_evaluated or _SQL.match(text) or _is_formula(text)
    return _MARKED.findall(text) + (_WORD.findall(text) if is_expression else [])


def marked_in(query: str) -> list[str]:
    """Return the variables in the argument of a `query`, whose other words are columns."""
    return names_in(query) if _SQL.match(query) else _MARKED.findall(query)


def takes_names(template: str) -> bool:
    """Whether a value that fills a hole of this string may name a variable."""
    return HOLE in template and bool(
        f"@{HOLE}" in template or "~" in template or _SQL.match(template)
    )


def _is_formula(text: str) -> bool:
    """Whether it has an operator, and never two words in a row, as prose has."""
    if not _OPERATOR.search(text := text.replace(HOLE, "0")):
        return False
    tokens = _TOKEN.findall(_QUOTED.sub("0", text))
    are_words = (token.isidentifier() and not keyword.iskeyword(token) for token in tokens)
    return (True, True) not in pairwise(are_words)
