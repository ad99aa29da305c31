"""Analyzes bytecode to find a running function's loops and the variables that it may still read."""

import ast
import dis
import linecache
import os
from bisect import bisect_right
from collections.abc import Iterator
from types import CodeType, FrameType

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_VARIABLES = ("_FAST", "_NAME", "_GLOBAL", "_DEREF")
# Code that uses one of these names may read any variable.
_REFLECTION = frozenset({"locals", "globals", "eval"})


class Flow:
    """The control flow of one code object. A `place` is an index into its instructions."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self.code, self.steps = code, list(bytecode)
        self._offsets = [step.offset for step in self.steps]
        self._places = {offset: place for place, offset in enumerate(self._offsets)}
        self._handlers = bytecode.exception_entries  # type: ignore[attr-defined]

    def place_of(self, frame: FrameType) -> int:
        # `f_lasti` may point into the inline caches that follow the instruction.
        place = bisect_right(self._offsets, frame.f_lasti) - 1
        while self.steps[place].opname in ("EXTENDED_ARG", "PRECALL"):
            place += 1
        return place

    def line_number_at(self, place: int) -> int | None:
        where = self.steps[place].positions
        return where.lineno if where else None

    def line_at(self, place: int) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.line_number_at(place)}"

    def body_of(self, place: int) -> list[dis.Instruction]:
        """Return the instructions of the `for` loop whose FOR_ITER is at `place`."""
        return self.steps[place + 1 : self._places[self.steps[place].argval]]

    def loops_around(self, place: int) -> list[range]:
        """Return the range of each `for` or `while` loop around `place`, innermost first."""
        loops = (
            range(self._places[step.argval], end + 1)
            for end, step in enumerate(self.steps)
            if "BACKWARD" in step.opname and "NO_INTERRUPT" not in step.opname
        )
        return sorted((loop for loop in loops if place in loop), key=lambda loop: -loop.start)

    def certain_after(self, place: int) -> Iterator[int]:
        """Yield the later places that every path from `place` passes, exceptions aside."""
        skipped_until = place
        for at, step in enumerate(self.steps[place:], place):
            if at >= skipped_until:
                yield at
                if step.opname in (*_ENDS, *_ALWAYS_JUMPS[1:]):
                    return
            if step.opcode in _JUMPS:
                skipped_until = max(skipped_until, self._places[step.argval])

    def may_read(self, name: str, place: int) -> bool:
        """Return whether some path from `place` reads the variable before assigning it."""
        # Most context managers, such as `no_grad`, let an exception through.
        ends = _ENDS if "suppress" in self.code.co_names else (*_ENDS, "WITH_EXCEPT_START")
        pending, seen = [place], set()
        while pending:
            if (place := pending.pop()) in seen or place == len(self.steps):
                continue
            seen.add(place)
            step = self.steps[place]
            pending += (
                self._places[handler.target]
                for handler in self._handlers
                if handler.start <= step.offset < handler.end
            )
            names = variables_of(step)
            if step.opname.startswith("STORE") and name in names and "LOAD" not in step.opname:
                continue
            if name in names or _REFLECTION.intersection(names):
                return True
            if step.opcode in _JUMPS:
                pending.append(self._places[step.argval])
            if step.opname not in (*ends, *_ALWAYS_JUMPS):
                pending.append(place + 1)
        return False


_flows: dict[int, Flow] = {}


def flow_of(code: CodeType) -> Flow:
    """Return the code's `Flow`, cached by identity: a rerun notebook cell gets a new one."""
    if id(code) not in _flows:
        _flows[id(code)] = Flow(code)
    return _flows[id(code)]


def variables_of(step: dis.Instruction) -> tuple[str, ...]:
    """Return the variables that an instruction names: up to two from Python 3.13."""
    if step.opname == "IMPORT_NAME" or not any(word in step.opname for word in _VARIABLES):
        return ()
    return step.argval if type(step.argval) is tuple else (step.argval,)


def is_at_plain_break(frame: FrameType) -> bool:
    """Return whether the frame is at a `break` that skips no `else` clause."""
    flow = flow_of(frame.f_code)
    where = flow.steps[flow.place_of(frame)].positions
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    except SyntaxError:  # The file is being edited.
        return False
    pending: list[tuple[ast.AST, bool]] = [(tree, False)]
    while where and pending:
        node, has_else = pending.pop()
        if type(node) is ast.Break and (node.lineno, node.col_offset) == where[::2]:
            return not has_else
        body = node.body if isinstance(node, ast.For | ast.While) else []
        own_else = bool(body and getattr(node, "orelse", ()))
        children = ast.iter_child_nodes(node)
        pending += ((child, own_else if child in body else has_else) for child in children)
    return False
