"""Saves and restores the gradient bucket layout of `DistributedDataParallel`'s reducer.

A reducer rebuilds its buckets after its first passes, in the order in which the gradients arrived.
An element's position in its bucket decides the order in which the ranks' values are summed.
"""

import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from achar._errors import LoadError, SaveError
from achar._libraries.torch.internals import changed, is_from, relies_on_internals

OF_THE_PROCESS = ("reducer", "logger", "_lazy_init_ran")

_HOOKS = "torch.distributed.algorithms.ddp_comm_hooks"
_USUAL_SAMPLE_RATE = 100


class Progress(NamedTuple):
    """A reducer's state, stored as a plain tuple. Parameters are given by their reducer index."""

    passes: list[list[int]]
    """The backward passes that bring a new reducer to this state, each as a gradient order."""
    layout: str
    is_rebuilt: bool
    unreduced: list[int]
    """The parameters that have been used under `no_sync`."""
    in_buckets: list[int]
    """The parameters whose gradients are views of a bucket, which are averaged differently."""
    builtin_hook: str


class _Watch:
    """Mirrors the reducer's count of each parameter's gradients, which it does not expose."""

    def __init__(self, wrapper: Any) -> None:
        self.parameters = _parameters_of(wrapper)
        self.counts: Counter[int] = Counter()
        self._wrapper = weakref.ref(wrapper)
        if wrapper.static_graph or wrapper.find_unused_parameters:
            with _differentiable(self.parameters):
                for index, parameter in enumerate(self.parameters):
                    node = torch.autograd.graph.get_gradient_edge(parameter).node
                    node.register_hook(partial(self._count, index))

    def _count(self, index: int, *gradients: Any) -> None:
        wrapper = self._wrapper()
        if wrapper and (wrapper.static_graph or not wrapper.require_forward_param_sync):
            self.counts[index] += 1
        else:
            self.counts.clear()


_watches: weakref.WeakKeyDictionary[Any, _Watch] = weakref.WeakKeyDictionary()


@relies_on_internals(SaveError, "follow DistributedDataParallel")
def progress_of(wrapper: Any) -> Progress:
    """Read the reducer's state, changing no result. Call it once before training starts, too."""
    if reason := _refusal_of(wrapper):
        raise SaveError(f"DistributedDataParallel cannot be resumed exactly with {reason}")
    watch = _watches.get(wrapper) or _watches.setdefault(wrapper, _Watch(wrapper))
    log, counted = _log_of(wrapper), sorted(watch.counts.elements())
    is_rebuilt, has_reduced = bool(log.get("has_rebuilt_buckets")), _has_reduced(wrapper)
    layout = log["rebuilt_per_bucket_param_indices" if is_rebuilt else "bucket_sizes"]
    order = _numbers(log["prev_iteration_grad_ready_order_indices"]) if has_reduced else []
    passes, unreduced = [], []
    if wrapper.static_graph:
        passes = [order, order] if has_reduced else [counted] * _has_counted(wrapper)
    elif wrapper.find_unused_parameters:
        unreduced = sorted(watch.counts)
    elif has_reduced:
        passes = [_numbers(layout) if is_rebuilt else order]
    in_buckets = [
        index
        for index, parameter in enumerate(watch.parameters)
        if wrapper.gradient_as_bucket_view and getattr(parameter.grad, "_base", None) is not None
    ]
    builtin_hook = "" if wrapper._comm_hooks else log.get("comm_hook", "").rpartition(".")[2]
    return Progress(passes, layout, is_rebuilt, unreduced, in_buckets, builtin_hook)


def _refusal_of(wrapper: Any) -> str | None:
    if wrapper.mixed_precision is not None:
        return "mixed_precision. Use torch.autocast"
    if wrapper._delay_all_reduce_params:
        return "delay_all_reduce_named_params, whose reduction nothing waits for"
    overlapping = (f"{_HOOKS}.optimizer_overlap_hooks", f"{_HOOKS}.ddp_zero_hook")
    if any(hasattr(each, "_in_backward_optimizers") for each in wrapper._module_parameters) or any(
        is_from(hook, module) for hook, _ in wrapper._comm_hooks for module in overlapping
    ):
        return "an optimizer that steps during the backward pass. Call its step afterwards"
    return None


def _parameters_of(wrapper: Any) -> list[Tensor]:
    """Return the parameters that required gradients when the reducer was created."""
    trained = [each for each in wrapper._module_parameters if each.requires_grad]
    if len(trained) == len(wrapper.reducer.get_backward_stats()):
        return trained
    buckets = wrapper.reducer._get_zeros_like_grad_buckets()
    held = {id(each) for bucket in buckets for each in bucket.parameters()}
    return [each for each in wrapper._module_parameters if id(each) in held]


def _log_of(wrapper: Any) -> dict[str, Any]:
    """Refresh and read DDP's logging data, the only access to the reducer's state."""
    wrapper.reducer._set_ddp_runtime_logging_sample_rate(1)
    wrapper.logger.set_runtime_stats_and_log()
    wrapper.reducer._set_ddp_runtime_logging_sample_rate(_USUAL_SAMPLE_RATE)
    return wrapper._get_ddp_logging_data()


def _numbers(text: str) -> list[int]:
    return list(map(int, text.replace(",", " ").split()))


def _has_reduced(wrapper: Any) -> bool:
    """Return whether a pass has been reduced. A static graph's first pass leaves no timings."""
    return any(wrapper.reducer.get_backward_stats())


def _has_counted(wrapper: Any) -> bool:
    return bool(wrapper._static_graph_delay_allreduce_enqueued)


@contextmanager
def _differentiable(parameters: list[Tensor]) -> Iterator[None]:
    frozen = [each.requires_grad_() for each in parameters if not each.requires_grad]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for each in frozen:
            each.requires_grad_(False)


@relies_on_internals(LoadError, "resume DistributedDataParallel")
def advance(wrapper: Any, progress: Progress) -> None:
    """Replace the wrapper's reducer with one in the saved state. All its ranks must call this.

    The reducer is fed zeros before it has a communication hook, so none of the user's code runs.
    """
    watch = _watches[wrapper]
    parameters, gradients = watch.parameters, [each.grad for each in watch.parameters]
    tables = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    sparse = {id(m.weight) for m in wrapper.modules() if isinstance(m, tables) and m.sparse}
    is_sparse = [id(each) in sparse for each in parameters]
    names = {id(each): name for name, each in wrapper.module.named_parameters()}
    labels = {index: names.get(id(each), "") for index, each in enumerate(parameters)}
    with _differentiable(parameters):
        # Keep the gradient nodes alive, as the old reducer did: the script may have hooks on them.
        outputs = [each.view_as(each) for each in parameters]
        wrapper.reducer._remove_autograd_hooks()
        wrapper.reducer = wrapper.logger = None
        wrapper._ddp_init_helper(parameters, is_sparse, labels, wrapper.static_graph)
        reducer = wrapper.reducer
        if wrapper.static_graph:
            reducer._set_static_graph()
            wrapper.logger._set_static_graph()
        passes = progress.passes
        # Only a pass binds gradients to their buckets, and all ranks must make it together.
        if wrapper.gradient_as_bucket_view and wrapper.find_unused_parameters:
            passes = passes if wrapper.static_graph else [list(range(len(parameters)))]
        for at, order in enumerate(passes):
            for each in parameters:
                zeros = torch.zeros_like(each)
                each.grad = zeros.to_sparse(1) if id(each) in sparse else zeros
            _fake_pass(reducer, outputs, order, is_counting=wrapper.static_graph and not at)
        if progress.is_rebuilt:
            reducer._rebuild_buckets()
    for index in progress.in_buckets:
        gradients[index] = parameters[index].grad.copy_(gradients[index])
    for each, gradient in zip(parameters, gradients, strict=True):
        each.grad = gradient
    for index in progress.unreduced:
        reducer._autograd_hook(index)
    watch.counts = Counter(passes[0] if wrapper.static_graph and passes else progress.unreduced)
    _register_hooks(wrapper, progress.builtin_hook)
    if progress_of(wrapper).layout != progress.layout:
        raise LoadError(
            "the buckets of DistributedDataParallel do not come out as they were at the "
            "checkpoint. Give it the same arguments, under the same release of torch."
        )


def _fake_pass(reducer: Any, outputs: list[Tensor], order: list[int], is_counting: bool) -> None:
    """Announce gradients to the reducer in this order, inside a backward pass as it expects."""

    def announce(gradient: Tensor) -> None:
        for index in order:
            reducer._autograd_hook(index)
        if is_counting:
            reducer._delay_all_reduce()

    reducer.prepare_for_forward()
    reducer.prepare_for_backward(outputs)
    handle = torch.zeros((), requires_grad=True, device=outputs[0].device)
    handle.register_hook(announce)
    handle.backward()


def _register_hooks(wrapper: Any, builtin_hook: str) -> None:
    for hook, state in wrapper._comm_hooks:
        wrapper.logger._set_comm_hook_name(hook.__qualname__)
        torch.distributed._register_comm_hook(wrapper.reducer, state, hook)
    if builtin_hook:
        hooks = torch.distributed.BuiltinCommHookType.__members__
        if builtin_hook not in hooks:
            raise changed(LoadError, "resume DistributedDataParallel", builtin_hook)
        wrapper._register_builtin_comm_hook(hooks[builtin_hook])
