"""Rebuilds torch modules."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from achar._errors import LoadError, warn
from achar._io.ranks import rank_and_size
from achar._libraries.torch.internals import modules as internals
from achar._libraries.torch.internals import parallel


def nn_hooks(table: dict[int, Any], highest: int) -> dict[int, Any]:
    """Return `table`, after advancing torch's hook counter so that new hooks get other ids."""
    if type(highest) is not int or not 0 <= highest < 1 << 62:
        raise LoadError("a hook has an invalid id")
    internals.reserve_hook_ids(highest)
    return table


def nn_parametrized(cls: type, names: tuple[str, ...]) -> Module:
    """Return a blank instance of `cls` in which the named tensors are parametrized."""
    if not (isinstance(cls, type) and issubclass(cls, Module)):
        raise LoadError("only a module can be parametrized")
    module = _blank(cls)
    internals.parametrize(module, names)
    return module


def nn_transformer(cls: type) -> Module:
    """Return a blank transformers model, registered so that it can output its hidden states."""
    if not (isinstance(cls, type) and internals.is_transformer(cls)):
        raise LoadError("expected a class of PreTrainedModel")
    model = _blank(cls)
    internals.announce_transformer(model)
    return model


def _blank(cls: Any) -> Module:
    return cls.__new__(cls)


def nn_recurrent(module: Module, state: dict[str, Any]) -> None:
    """Fill a blank recurrent layer, and put its weights in one buffer if cuDNN can use that."""
    if not isinstance(module, torch.nn.RNNBase) or vars(module):
        raise LoadError("only a blank recurrent layer can be filled")
    type(module).__setstate__(module, state)
    type(module).flatten_parameters(module)


def nn_repack(module: Module, state: tuple[dict[str, Any], dict[str, Any], Any]) -> None:
    """Fill a blank module, then have it load the `state_dict` entries that it produced."""
    attributes, entries, version = state
    if not isinstance(module, Module) or vars(module):
        raise LoadError("only a blank module can be filled")
    cls = Module if internals.has_broken_pickling(type(module)) else type(module)
    cls.__setstate__(module, attributes)
    # Loading a state_dict may round values that the attributes hold exactly, so keep those.
    numbers = {name: value for name, value in attributes.items() if type(value) is float}
    tensors = _exact_tensors(module) if internals.packs(type(module)) else {}
    internals.repack(module, entries, version)
    vars(module).update(numbers)
    with torch.no_grad():
        for name, (tensor, values) in tensors.items():
            tensor.data = tensor.copy_(values) if tensor.shape == values.shape else values
            internals.replace_tensor(module, name, tensor)


def _exact_tensors(module: Module) -> dict[str, tuple[Tensor, Tensor]]:
    return {
        name: (tensor, tensor.detach().clone())
        for name, tensor in internals.own_tensors(module).items()
        if tensor.layout is torch.strided and not torch.nn.parameter.is_lazy(tensor)
    }


def nn_distributed(cls: type, children: dict[str, Module]) -> Module:
    """Return a blank wrapper for `nn_join`, or the inner module if there is no process group."""
    if parallel.has_process_group():
        return object.__new__(cls)
    if rank_and_size()[1] > 1:
        raise LoadError(
            f"this job's process group has not started, so a {cls.__name__} could not keep its "
            "ranks in step. Call torch.distributed.init_process_group before the load."
        )
    warn(
        f"there is no process group, so a {cls.__name__} is loaded as its inner module. To keep "
        "the wrapper, call torch.distributed.init_process_group first."
    )
    return children["module"]


def nn_join(wrapper: Module, state: dict[str, Any]) -> None:
    if isinstance(wrapper, DistributedDataParallel):
        parallel.join(wrapper, state)
