"""Matches optimizers. torch's own loading does not check shapes, and would round the state."""

from typing import Any

import torch
from torch.optim import Optimizer

from achar._libraries.torch.internals import is_from
from achar._libraries.torch.internals import optimizers as internals
from achar._load.inert_tree import Stored
from achar._objects.attributes import attributes_of
from achar._state.in_place.instances import match_instance
from achar._state.in_place.matching import Matching
from achar._state.in_place.pairs import Call, Pair
from achar._state.in_place.structure import structure_of
from achar._state.kinds import CONTENTS


def match(matching: Matching, pair: Pair) -> None:
    """Match a saved optimizer. It runs after the modules have paired their parameters by name."""
    if not matching.is_free(pair):
        return
    structure = structure_of(pair.saved, type(pair.live))
    if not (structure and matching.is_class(structure.cls, type(pair.live))):
        return matching.mismatch(pair)
    matching.bind(pair)
    state = structure.state
    # An optimizer that wraps another may have no groups of its own.
    groups = state.get("param_groups", [])
    live = pair.live.param_groups if "param_groups" in state else []
    if live:
        _compare_groups(matching, pair, groups[: len(live)])
    for at, group in enumerate(groups):
        name = pair.name_of(f"param_groups[{at}]")
        if at >= len(live):
            if any(id(saved) not in matching.bound for saved in group["params"]):
                matching.fault(name, "has parameters that nothing else in the object leads to")
            continue
        for i, (saved, now) in enumerate(zip(group["params"], live[at]["params"], strict=False)):
            matching.visit(saved, now, f"{name}.params[{i}]", "weight")
    # An optimizer writes to its state at every step, even if `torch.load` has lent the memory.
    held = attributes_of(pair.live).get("state")
    for values in held.values() if isinstance(held, dict) else ():
        matching.arrays.writable.update(map(id, values.values() if type(values) is dict else ()))
    # The state's keys are the parameters.
    matching.postpone(lambda: match_instance(matching, pair, state, internals.HOOK_TABLES))


def _compare_groups(matching: Matching, pair: Pair, groups: list[Any]) -> bool:
    was, now = ([len(g["params"]) for g in each] for each in (groups, pair.live.param_groups))
    if was != now:
        matching.fault(
            pair.name, f"has groups of {was} parameters in the checkpoint and {now} here"
        )
    return was == now


def match_state_dict(matching: Matching, pair: Pair) -> None:
    saved, live = pair.saved, pair.live
    if type(saved) is not dict or not {"param_groups", "state"} <= saved.keys():
        return matching.mismatch(pair)
    if not _compare_groups(matching, pair, saved["param_groups"]):
        return None
    for group, twin in zip(saved["param_groups"], live.param_groups, strict=True):
        # Another torch release only adds options, so unique keys on both sides mean another class.
        if group.keys() - {*twin, *_ADDED} and live.defaults.keys() - group.keys():
            matching.fault(pair.name, "is another sort of optimizer in the checkpoint")
    for key, parameter in _parameters(live, saved).items():
        for word, value in saved["state"].get(key, {}).items():
            if type(value) is Stored:
                shape = matching.reader.entry(value.index).shape
                if not _fits(live, parameter, word, shape):
                    name = pair.name_of(f"state[{key!s:.20}].{word!s:.80}")
                    text = f"is {shape} in the checkpoint, for a parameter of {(*parameter.shape,)}"
                    matching.fault(name, text)
    return matching.add_step(pair, {CONTENTS: saved}, Call(_load))


# The keys that schedulers and named parameters add to a group.
_ADDED = (
    "initial_lr",
    "max_lr",
    "min_lr",
    "base_momentum",
    "max_momentum",
    "swa_lr",
    "param_names",
)


def _parameters(optimizer: Optimizer, state: dict[str, Any]) -> dict[Any, Any]:
    """Map each parameter index in a `state_dict` to the live parameter."""
    groups = zip(state["param_groups"], optimizer.param_groups, strict=True)
    return {k: p for was, now in groups for k, p in zip(was["params"], now["params"], strict=True)}


def _fits(optimizer: Optimizer, parameter: Any, word: Any, shape: tuple[int, ...]) -> bool:
    """Check a state tensor's shape. Before the first step it is known only for torch's classes."""
    if isinstance(present := optimizer.state.get(parameter, {}).get(word), torch.Tensor):
        return tuple(present.shape) == shape
    is_known = is_from(type(optimizer).step, "torch.optim")
    if not shape or not is_known or isinstance(optimizer, torch.optim.LBFGS):
        return True
    wanted = list(parameter.shape)
    if word in _FACTORED and len(wanted) > 1:
        wanted[_FACTORED[word]] = 1
    return list(shape) == wanted


_FACTORED = {"row_var": -1, "col_var": -2}


def _load(optimizer: Optimizer, state: dict[str, Any]) -> None:
    optimizer.load_state_dict(state)
    for key, parameter in _parameters(optimizer, state).items():
        for word, value in state["state"].get(key, {}).items():
            loaded = optimizer.state[parameter].get(word)
            if torch.is_tensor(value) and torch.is_tensor(loaded) and loaded.dtype != value.dtype:
                optimizer.state[parameter][word] = value.to(loaded.device)
