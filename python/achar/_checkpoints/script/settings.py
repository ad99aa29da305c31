"""Tells settings from state where nothing recorded how the run began.

That is so if the process saves without having asked to resume, and for a module that it imported
later. The baseline then has only code and what looks like a setting, so all else counts as changed.
"""

import argparse
import dis
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from achar._checkpoints.script.captures import is_light
from achar._checkpoints.script.variables import Globals, Program
from achar._objects.classes.declarations import loads_self, mutates
from achar._objects.functions import bytecode, script
from achar._state.baseline import Baseline, Node, Root
from achar._state.changes import Changes
from achar._state.flow import Flow, flow_of
from achar._state.kinds import CONTENTS, Key
from achar._state.shards import showing_shards

_STORES = ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", "STORE_NAME")
_LOADS = ("LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")


class Glimpse:
    """Records the script's small objects as a store is made, to see later which have changed.

    That shows what code changes under another name, such as a parameter's.
    """

    @showing_shards()
    def __init__(self) -> None:
        program = Program()
        self.is_above_loops = not program.is_in_a_loop()
        self.baseline = baseline = Baseline(lambda node, key: node.kind.holds_variables)
        for namespace in (program.script, *(root[1] for root in program.modules())):
            for name, value in list(namespace.items()):
                kind = baseline.kind_of(value)
                if kind and kind.holds_state and name[:2] != "__" and is_light(baseline, value):
                    baseline.add([(name, value, kind, name)])
        baseline.seal()


def add_settings(
    baseline: Baseline, roots: list[Root], program: Program, glimpse: Glimpse | None
) -> None:
    """Add to the baseline the code and the settings that these roots lead to."""
    written = set(_written_names(program, [program.script, *(root[1] for root in roots)]))
    earlier = glimpse.baseline if glimpse else Baseline(lambda node, key: False)
    Changes(earlier)  # This marks what has changed.
    saw_the_start = glimpse and glimpse.is_above_loops and program.is_in_a_loop()

    def is_state(node: Node, key: Key) -> bool:
        if key == CONTENTS:
            return False
        value, name = parts(node)[key], node.name_of(key).rpartition(".")[2]
        holder, seen = earlier.node_of(node.obj), earlier.node_of(value)
        if (holder and key in holder.changed) or (seen and CONTENTS in seen.changed):
            return True
        if type(key) is int:
            return False
        kind = baseline.kind_of(value)
        if kind and (kind.holds_variables or not kind.holds_state):
            return type(node.kind) is Globals and _is_made_by_a_call(value)
        if isinstance(value, argparse.Namespace):
            return False
        is_variable = node.kind.holds_variables and not name.isupper()
        is_unchanged = saw_the_start and seen and CONTENTS in seen.tokens
        is_setting = kind is None or is_unchanged or _holds_settings(value, is_variable)
        return name in written or not is_setting

    known: dict[Node, Any] = {}

    def parts(node: Node) -> Any:
        return known[node] if node in known else known.setdefault(node, node.kind.parts(node.obj))

    before, baseline.is_excluded = baseline.is_excluded, is_state
    baseline.add(roots)
    baseline.seal()
    baseline.is_excluded = before


def _is_made_by_a_call(code: Any) -> bool:
    """Whether a callable is no definition, so that a restart may resume before making it."""
    if type(code) is not FunctionType:
        return type(code) in (MethodType, partial)
    is_wrapper = "__wrapped__" in vars(code) or script.is_top_level(code)
    return "<locals>" in code.__code__.co_qualname and not is_wrapper


def _holds_settings(value: Any, is_variable: bool) -> bool:
    cls = type(value)
    if cls in (list, set):
        return bool(value) and not is_variable
    if cls is dict:
        return bool(value) and all(type(key) is str for key in value)
    is_record = cls is SimpleNamespace or hasattr(cls, "__dataclass_fields__")
    is_configuration = is_record or "Config" in cls.__name__ or cls in (str, bytes, tuple)
    return is_configuration and not hasattr(cls, "state_dict")


def _written_names(program: Program, namespaces: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Yield the variables and attributes that a function or a loop assigns, or seems to fill."""
    running = [frame.f_code for frame in program.frames]
    functions = (part for code in program.functions(namespaces) for part in bytecode.nested(code))
    for code in dict.fromkeys([*running, *functions]):
        yield from _written_by(code, code in running)


@lru_cache(maxsize=1 << 14)
def _written_by(code: CodeType, is_running: bool) -> list[str]:
    steps = list(dis.get_instructions(code))
    # What a running function or a class body does outside its loops is part of the set-up.
    flow = flow_of(code) if is_running or "__qualname__" in code.co_names else None
    return [
        step.argval
        for place, step in enumerate(steps)
        if _writes(steps, place, code.co_name == "__init__") and _is_repeated(flow, place)
    ]


def _writes(steps: Sequence[dis.Instruction], place: int, is_constructor: bool) -> bool:
    if steps[place].opname in _STORES:
        is_own = steps[place].opname == "STORE_ATTR" and loads_self(steps[place - 1])
        return not (is_constructor and is_own)
    following = steps[place + 1 : place + 12]
    return steps[place].opname in _LOADS and (mutates(following[:4]) or _updates_item(following))


def _updates_item(steps: Sequence[dis.Instruction]) -> bool:
    """Whether the steps start `[key] += ...`, which copies the container and the key."""
    return [(step.opname, step.arg) for step in steps[1:3]] == [("COPY", 2)] * 2


def _is_repeated(flow: Flow | None, place: int) -> bool:
    return flow is None or bool(flow.loops_around(place))
