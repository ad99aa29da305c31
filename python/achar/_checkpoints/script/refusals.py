"""Refuses to save the script's state that a resume could not put back."""

import gc
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType

from achar._checkpoints.script.start import Start
from achar._checkpoints.script.variables import Program
from achar._errors import SaveError
from achar._objects.functions import bytecode, wrapping
from achar._state.baseline import Baseline
from achar._state.flow import flow_of, variables_of
from achar._state.frames import locals_of
from achar._state.kinds import Instance


def check_closures(functions: Iterable[FunctionType], frames: list[FrameType]) -> None:
    """Refuse a closure that shares a variable with a running function: a resume unlinks them."""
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


def check_caches(baseline: Baseline) -> None:
    """Refuse a generator that only a `functools` cache holds, since a restart makes it anew."""
    for node in (each for each in baseline if type(each.obj) is wrapping.CacheWrapper):
        for part in gc.get_referents(node.obj):
            for value in part.values() if type(part) is dict else (part,):
                if _is_generator(value, baseline) and not baseline.node_of(value):
                    raise SaveError(
                        f"the cache of {node.name} holds a random generator, which a resume cannot "
                        "put back. Keep it in a global or in the saved object."
                    )


def check_generators(names: Iterable[str], program: Program, start: Start) -> None:
    """Refuse a generator that the script makes anew below its call of `resume`."""
    for name in names:
        if _is_generator(program.script[name], start.baseline) and _starts_again(
            name, program, start
        ):
            raise SaveError(
                f"the saved code draws from {name}, which the script makes below its call of "
                "resume, so a restart would repeat the draws. Make it above that call."
            )


def _is_generator(obj: object, baseline: Baseline) -> bool:
    kind = baseline.kind_of(obj)
    if kind is None or isinstance(kind, Instance) or kind.holds_variables:
        return kind is not None and kind.is_generator
    # One of NumPy's only holds the bit generator that has the state.
    kinds = kind, *map(baseline.kind_of, kind.parts(obj).values())
    return kind.holds_state and any(each and each.is_generator for each in kinds)


def _starts_again(name: str, program: Program, start: Start) -> bool:
    """Whether the top level binds `name` once, from nothing that it resumed, and never reads it."""
    steps = [step for frame in program.top_levels[:1] for step in flow_of(frame.f_code).steps]
    uses = [step for step in steps if name in variables_of(step)]
    if len(uses) != 1 or not (place := uses[0].positions):
        return False
    line = (step for step in steps if step.positions and step.positions.lineno == place.lineno)
    read = {one for step in line if "LOAD" in step.opname for one in variables_of(step)}
    # A constructor may hand it to the saved object, which then has its own.
    codes = (part for code in program.functions([program.script]) for part in bytecode.nested(code))
    is_drawn = any(name in code.co_names for code in codes if code.co_name != "__init__")
    return is_drawn and read.isdisjoint(start.bound_next)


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
