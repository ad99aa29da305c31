"""Finds the strings in bytecode, and the variables that they name."""

import dis
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from achar._fingerprint import expressions
from achar._fingerprint.expressions import HOLE

Steps = list[dis.Instruction]

_CONSTANTS = ("LOAD_CONST", "RETURN_CONST")
_TAKERS_OF_NAMES = ("CALL_KW", "IMPORT_NAME")
_FIELD = re.compile(r"\{[\w:.]*\}|%[\d.]*[dfis]")


class Strings(NamedTuple):
    texts: frozenset[str]
    """The constants and f-strings, without docstrings."""
    names: frozenset[str]
    """The words in them that may be variables, as `limit` in `df.query("a > @limit")`."""
    evaluates: bool
    """Whether the code may take a bare word from elsewhere for a variable's name."""


def strings_in(bodies: list[Steps]) -> Strings:
    bodies = [[step for step in steps if step.opname != "EXTENDED_ARG"] for steps in bodies]
    found = [each for steps in bodies for each in _texts_in(steps)]
    is_evaluated = any(map(_calls_evaluator, bodies))
    names: set[str] = set()
    for text, taker in found:
        if taker == "query":
            names.update(expressions.marked_in(text))
        else:
            names.update(expressions.names_in(text, is_evaluated=is_evaluated))
    texts = {text for text, _ in found}
    texts |= {_FIELD.sub(HOLE, text) for text in texts}
    evaluates = is_evaluated or any(map(expressions.takes_names, texts))
    return Strings(frozenset(texts), frozenset(names), evaluates)


def _texts_in(steps: Steps) -> Iterator[tuple[str, object]]:
    """Yield each string, with the name before it. Imported and keywords' names are left out."""
    inside: set[int] = set()
    for at, step in reversed(list(enumerate(steps))):
        if step.opname == "BUILD_STRING":
            start, parts = at, []
            for _ in range(step.argval):
                end, start = start, _start_of_operand(steps, start)
                if is_literal := end - start == 1 and steps[start].opname == "LOAD_CONST":
                    inside.add(start)
                parts.append(steps[start].argval if is_literal else HOLE)
            yield "".join(map(str, reversed(parts))), steps[start - 1].argval
        elif step.opname in _CONSTANTS and at not in inside:
            are_names = any(one.opname in _TAKERS_OF_NAMES for one in steps[at + 1 : at + 2])
            for text in () if are_names else _members(step.argval):
                yield text, steps[at - 1].argval


def _start_of_operand(steps: Steps, end: int) -> int:
    """Return where the steps begin that put one value on the stack, and end before `end`."""
    height = 0
    for at in reversed(range(end)):
        height += dis.stack_effect(steps[at].opcode, steps[at].arg, jump=False)
        if height > 0:
            return at
    return 0


def _members(constant: object) -> Iterator[str]:
    if type(constant) is str:
        yield constant
    elif type(constant) is tuple or type(constant) is frozenset:
        for member in constant:
            yield from _members(member)


def _calls_evaluator(steps: Steps) -> bool:
    """Whether it looks up an evaluator, other than for a bare call such as `model.eval()`."""
    return any(
        step.opcode in dis.hasname
        and step.argval in expressions.EVALUATORS
        and ("CALL" not in following.opname or step.argval == "get_ipython")
        for step, following in pairwise(steps)
    )
