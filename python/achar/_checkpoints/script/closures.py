"""Refuses a closure that shares a variable with a running function, since a resume unlinks them."""

from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType

from achar._errors import SaveError
from achar._objects.functions import bytecode, wrapping
from achar._state.flow import flow_of
from achar._state.frames import locals_of


def check(functions: Iterable[FunctionType], frames: list[FrameType]) -> None:
    for function in (each for each in functions if each.__closure__):
        code = function.__code__
        for frame in frames:
            if not (shared := set(code.co_freevars).intersection(frame.f_code.co_cellvars)):
                continue
            ours, theirs = wrapping.closure_of(function), locals_of(frame)
            for name in sorted(shared.intersection(_still_assigned(code, frame))):
                if ours.get(name) is theirs.get(name):
                    raise SaveError(
                        f"the function {code.co_qualname}, on line {code.co_firstlineno}, shares "
                        f"the variable {name} with {frame.f_code.co_name}, and after a resume each "
                        "would have its own. Keep the value in a global or in the saved object, "
                        "or use achar.Run."
                    )


def _still_assigned(code: CodeType, frame: FrameType) -> Iterator[str]:
    """Yield the variables that one of the two will assign while the other may read them."""
    flow = flow_of(frame.f_code)
    inner = ((at, step.argval) for at, step in enumerate(flow.steps))
    made = [at for at, one in inner if type(one) is CodeType and code in bytecode.nested(one)]
    if not made:
        return
    place = flow.place_of(frame)
    # A loop that makes the closure anew gives it the current variable.
    for loop in (loop for loop in flow.loops_around(place) if made[0] not in loop):
        yield from (flow.steps[at].argval for at in loop if flow.steps[at].opname == "STORE_DEREF")
    steps = (step for part in bytecode.nested(code) for step in flow_of(part).steps)
    stored = {step.argval for step in steps if step.opname == "STORE_DEREF"}
    yield from (name for name in stored if flow.may_read(name, place))
