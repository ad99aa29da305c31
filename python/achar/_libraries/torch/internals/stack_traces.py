"""Blanks the folders and comments in the stack traces that torch's cache artifacts quote.

The artifacts are pickles within pickles, so every replacement keeps the length of what it replaces.
"""

import linecache
import os
import re
import tokenize
from contextlib import suppress
from functools import cache

# A frame of a traceback, or a printed graph's `# File: /a/b.py:7 in forward, code: ...`. The quoted
# code may run past the end of its pickled string, so only known comments are blanked in it.
_FRAME = re.compile(
    rb'(File "|# File: )(/[^"\n\0]+?)((?:", line |:)\d+,? in )'
    rb'((?:(?!File "/|# File: /)(?:[^\n]|\n    ))*)'
)


def without_folders_and_comments(artifacts: bytes) -> bytes:
    comments_of = cache(_comments_of)

    def blank(frame: re.Match[bytes]) -> bytes:
        start, path, place, code = frame.groups()
        for comment in comments_of(path) if b"#" in code else ():
            code = code.replace(comment, b"#".ljust(len(comment)))
        return start + os.path.basename(path).rjust(len(path)) + place + code

    return _FRAME.sub(blank, artifacts)


def _comments_of(path: bytes) -> list[bytes]:
    """Return a source file's comments, the longest first, since one may begin with another."""
    lines, comments = iter(linecache.getlines(os.fsdecode(path))), set()
    with suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(lambda: next(lines, "")):
            if token.type == tokenize.COMMENT:
                comments.add(token.string.rstrip().encode())
    return sorted(comments, key=len, reverse=True)
