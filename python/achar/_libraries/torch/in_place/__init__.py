"""Matches torch's objects in an ordinary checkpoint with the live ones."""

from functools import partial

import torch

from achar._libraries.torch.in_place import modules, optimizers, tensors
from achar._state.in_place.matching import Matching, is_dict
from achar._state.in_place.pairs import Pair
from achar._state.in_place.terms import Term


def match(matching: Matching, pair: Pair) -> bool:
    """Match a pair whose live object is torch's, and return whether it was handled."""
    live = pair.live
    if isinstance(live, torch.Tensor):
        tensors.match(matching, pair)
    elif isinstance(live, torch.nn.Module):
        modules.match(matching, pair)
    elif isinstance(live, torch.optim.Optimizer):
        matching.postpone(partial(optimizers.match, matching, pair))
    elif isinstance(live, torch.utils.data.DataLoader):
        matching.match_parts(pair)
    elif isinstance(live, torch.utils.hooks.RemovableHandle) and type(pair.saved) is Term:
        matching.bind(pair)
    else:
        return False
    return True


def match_indirectly(matching: Matching, pair: Pair) -> bool:
    """Like `match`, where the saved object is a `state_dict`, or only one side is wrapped."""
    if not is_dict(pair.saved):
        return isinstance(pair.live, torch.nn.Module) and modules.match_wrapped(matching, pair)
    if is_optimizer := isinstance(pair.live, torch.optim.Optimizer):
        optimizers.match_state_dict(matching, pair)
    return is_optimizer
