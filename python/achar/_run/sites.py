"""Identifies the `for` statement that consumes a `run.loop`, and checks that it can be resumed."""

import gc
import inspect
import math
from collections.abc import Iterator
from itertools import takewhile
from types import FrameType, GeneratorType
from typing import NamedTuple

from achar._errors import SaveError
from achar._state.digests import digest_of_text
from achar._state.flow import Flow, flow_of, variables_of
from achar._state.frames import frames_from, is_users_frame, users_frames

_PROGRESS_BARS = ("tqdm", "rich", "alive_progress", "progressbar", "fastprogress")
_COLLECTORS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_CLOSERS = ("JUMP_BACKWARD", "EXTENDED_ARG", "END_FOR", "POP_TOP", "POP_ITER")

Stack = tuple[tuple[Flow, int], ...]
"""The current instruction of each of the user's running frames, innermost first."""


class Site(NamedTuple):
    """Identifies a loop in a way that survives edits to the script."""

    heading: str
    """The loop's variables and its function, as in "for x, y in train"."""
    number: int
    """The number of `.loop` calls in the function up to this loop."""
    total: int
    """The number of `.loop` calls in the whole function."""
    body: str
    """A digest of the names that the loop's body uses."""


def stack_of(frame: FrameType) -> Stack:
    flows = ((flow_of(each.f_code), each) for each in users_frames(frame))
    return tuple((flow, flow.place_of(each)) for flow, each in flows)


def line_at(stack: Stack) -> str:
    return stack[0][0].line_at(stack[0][1])


def is_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_GENERATOR)


def consumer_of(generator: FrameType) -> FrameType:
    """Return the frame whose `for` consumes a running generator, skipping progress bars."""
    return next(frame for frame in frames_from(generator.f_back) if not _is_progress_bar(frame))


def _is_progress_bar(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _PROGRESS_BARS


def check_consumer(generator: FrameType) -> None:
    """Refuse consumers whose state is in no variable, such as `enumerate` or a comprehension."""
    frame = generator
    while is_generator(frame) and frame.f_back:
        holder, frame = _holder_of(frame), frame.f_back
        flow = flow_of(frame.f_code)
        place = flow.place_of(frame)
        where = line_at(stack_of(frame))
        if holder:
            raise SaveError(
                f"{where}: {holder}() would start again after a resume. Put it inside, "
                f"as in run.loop({holder}(...))."
            )
        is_statement = flow.steps[place].opname == "FOR_ITER" and not _collects(flow, place)
        is_known = is_users_frame(frame) or _is_progress_bar(frame)
        if not is_known or not (is_statement or flow.steps[place].opname == "SEND"):
            raise SaveError(
                f"{where}: only a for statement can resume a run.loop, as in "
                "`for item in run.loop(items):`. For next(), use run.stream(items)."
            )


def _holder_of(frame: FrameType) -> str | None:
    """Name the C iterator, such as `zip`, that wraps the frame's generator. It has no frame."""
    generators = [held for held in gc.get_referrers(frame) if type(held) is GeneratorType]
    holders = gc.get_referrers(*generators)
    tuples = [holder for holder in holders if type(holder) is tuple]
    for holder in (*holders, *(gc.get_referrers(*tuples) if tuples else ())):
        if isinstance(holder, Iterator) and type(holder) is not GeneratorType:
            return type(holder).__name__
    return None


def _collects(flow: Flow, place: int) -> bool:
    """Return whether the loop at `place` belongs to a comprehension."""
    endings = (step.opname for step in reversed(flow.body_of(place)))
    return next((name for name in endings if name not in _CLOSERS), "") in _COLLECTORS


def site_at(stack: Stack) -> Site:
    flow, place = stack[0]
    calls = [
        at
        for at, step in enumerate(flow.steps)
        if step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval == "loop"
    ]
    binding = takewhile(
        lambda step: step.opname.startswith(("STORE", "UNPACK", "EXTENDED")), flow.body_of(place)
    )
    targets = [
        name for step in binding for name in variables_of(step)[: 1 if "LOAD" in step.opname else 2]
    ]
    heading = f"for {', '.join(targets)} in {flow.code.co_name}"
    return Site(heading, sum(at < place for at in calls), len(calls), _body_digest(flow, place))


def _body_digest(flow: Flow, place: int) -> str:
    """Hash the names that the loop's body uses, in order."""
    words = (step.argval for step in flow.body_of(place) if type(step.argval) in (str, tuple))
    return digest_of_text(ascii(list(words)))


def is_same_site(saved: Site, stack: Stack) -> bool:
    """Return whether this is the saved loop. Its body may be edited, or loops added after it."""
    site, flow = site_at(stack), stack[0][0]
    heads = (at for at, step in enumerate(flow.steps) if step.opname == "FOR_ITER")
    copies = sum(_body_digest(flow, at) == saved.body for at in heads)
    if saved[:2] != site[:2]:
        return False
    if saved.total == site.total:
        return saved.body == site.body or not copies
    return saved.body == site.body and copies == 1


def line_to_wrap(stack: Stack) -> str:
    """Return the file and line of the innermost loop around this one."""
    for flow, place in stack:
        for loop in flow.loops_around(place):
            if place - loop.start > 1:
                # The header is at the backward jump of a `while`, or at its target in a `for`.
                ends = loop.start, loop.stop - 1
                return flow.line_at(min(ends, key=lambda at: flow.line_number_at(at) or math.inf))
    return stack[-1][0].line_at(stack[-1][1])
