"""How torch's objects look in an ordinary checkpoint, to restore them in place."""

from functools import partial

import torch

from achar._libraries.torch.in_place import modules, optimizers, tensors
from achar._state.in_place.matching import Matching, is_dict
from achar._state.in_place.pairs import Pair
from achar._state.in_place.terms import Term


def match(matching: Matching, pair: Pair) -> bool:
    """Returns whether it has seen to the pair."""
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
    """The same, where the live object stays in its place though something else was saved there."""
    if not is_dict(pair.saved):
        return isinstance(pair.live, torch.nn.Module) and modules.match_wrapped(matching, pair)
    if is_optimizer := isinstance(pair.live, torch.optim.Optimizer):
        optimizers.match_state_dict(matching, pair)
    return is_optimizer
