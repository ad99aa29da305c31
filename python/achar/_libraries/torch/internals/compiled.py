"""Splits a result of `torch.compile` into its target and arguments, and compiles it again.

The arguments are the keywords of `torch.compile` that differ from their defaults, with `backend`
always among them. For `torch.compiler.disable` they are `{"disabled": its keywords}`.
"""

import inspect
import sys
from collections.abc import Collection
from types import FunctionType
from typing import Any

import torch
from torch.nn import Module

from achar._errors import LoadError, SaveError
from achar._libraries.torch.internals import changed, is_from, relies_on_internals
from achar._objects.functions.wrapping import closure_of

_KEYWORDS = frozenset(
    {
        *("model", "backend", "mode", "options", "dynamic", "fullgraph", "disable", "name"),
        *("recompile_limit", "isolate_recompiles", "shapes_spec", "dynamic_shapes"),
    }
)
_DERIVED = frozenset(
    {
        *("__wrapped__", "_forward", "_is_torch_compile", "_isolate_recompiles_id"),
        *("aot_compile", "dynamo_ctx", "get_compiler_config"),
    }
)
_READ_ARGUMENTS = "find the arguments of torch.compile"


def is_compiled(function: Any) -> bool:
    """Whether dynamo made this function, and not one that `wraps` copied its attributes to."""
    marks = function.__dict__
    if "_torchdynamo_orig_callable" not in marks:
        return False
    if "_torchdynamo_wrapper_id" in marks:
        return bool(marks["_torchdynamo_wrapper_id"] == id(function))
    return "_dynamo" in function.__code__.co_filename


def own_attributes(compiled: Any) -> dict[str, Any]:
    """Return the attributes that compiling again would not recreate."""
    attributes = {
        name: value
        for name, value in vars(compiled).items()
        if name not in _DERIVED and not name.startswith("_torchdynamo_")
    }
    if isinstance(compiled, Module) and _is_own_forward(compiled, attributes.get("forward")):
        del attributes["forward"]
    return attributes


def _is_own_forward(wrapper: Module, forward: Any) -> bool:
    if type(forward) is FunctionType:
        return is_compiled(forward) and closure_of(forward).get("self") is wrapper.dynamo_ctx
    return getattr(forward, "__name__", None) == "_call_lazy_check"


@relies_on_internals(SaveError, "find what torch.compile was given")
def target_of(function: Any) -> Any:
    target = function._torchdynamo_orig_callable
    code = getattr(target, "__code__", None)
    is_shim = code is not None and code.co_qualname == "wrap_inline.<locals>.inner"
    return target.__wrapped__ if is_shim else target


def compiled_in_place(target: Any) -> Module | None:
    """Return the module whose `compile()` method produced `target`, or `None`."""
    owner = getattr(target, "__self__", None)
    return owner if isinstance(owner, Module) and target.__name__ == "_call_impl" else None


@relies_on_internals(SaveError, _READ_ARGUMENTS)
def arguments_of(compiled: Any) -> dict[str, Any]:
    if isinstance(compiled, Module):
        return _arguments_in(compiled.dynamo_ctx)
    if not getattr(compiled, "_torchdynamo_disable_recursive", True):
        return _disabled(recursive=False, reason=compiled._torchdynamo_disable_msg)
    return _arguments_in(closure_of(compiled).get("self"))


def _disabled(**keywords: Any) -> dict[str, Any]:
    return {"disabled": {name: value for name, value in keywords.items() if value is not None}}


def _arguments_in(context: Any) -> dict[str, Any]:
    if isinstance(context, torch._dynamo.eval_frame.DisableContext):
        return _disabled(reason=getattr(context, "msg", None))
    keywords = inspect.signature(torch.compile).parameters
    if unknown := keywords.keys() - _KEYWORDS:
        raise changed(SaveError, _READ_ARGUMENTS, f"it now takes {', '.join(sorted(unknown))}")
    callback = context.callback
    if not callback or context.export or callback.hooks.guard_fail_fn:
        raise SaveError("torch._dynamo made this in a way that torch.compile cannot repeat.")
    converter = _inner_backend(callback)
    arguments = _backend_arguments(converter)
    # The context's own `fullgraph` and `dynamic` are lost once torch has pickled it.
    arguments.setdefault("dynamic", context._dynamic)
    arguments["fullgraph"] = type(converter).__name__ == "ConvertFrameAssert" or None
    if "recompile_limit" in keywords:
        arguments["recompile_limit"] = converter._recompile_limit
    if "isolate_recompiles" in keywords:
        arguments["isolate_recompiles"] = context._isolate_recompiles_id != -1 or None
    # torch 2.14 renamed this.
    for name in keywords.keys() & {"shapes_spec", "dynamic_shapes"}:
        arguments[name] = getattr(context, f"_{name}")
    if guard_filter := getattr(callback.hooks, "guard_filter_fn", None):
        arguments["options"] = {**arguments.get("options", {}), "guard_filter_fn": guard_filter}
    return {name: value for name, value in arguments.items() if value is not None}


def _inner_backend(layer: Any) -> Any:
    marks = getattr(layer, "__dict__", {})
    return marks.get("_torchdynamo_orig_backend", marks.get("_torchdynamo_orig_callable"))


def _backend_arguments(backend: Any) -> dict[str, Any]:
    if backend is None:
        raise changed(SaveError, _READ_ARGUMENTS, "the way to the backend is another")
    while (inner := _inner_backend(backend)) is not None:
        backend = inner
    if isinstance(backend, torch._TorchCompileInductorWrapper):
        return {
            "backend": "inductor",
            **_inductor_settings(backend),
            "dynamic": backend.dynamic,
            "name": getattr(backend, "name", None),
        }
    if isinstance(backend, torch._TorchCompileWrapper):
        name = _builtin_name(backend.compiler_fn)
        return {"backend": name, **backend.kwargs, "dynamic": backend.dynamic}
    return {"backend": _builtin_name(backend)}


def _builtin_name(backend: Any) -> Any:
    """Return a built-in backend's name, or else the backend: the loader may not know its name."""
    from torch._dynamo.backends import registry

    names = [name for name, known in registry._COMPILER_FNS.items() if known is backend]
    return names[0] if names and is_from(getattr(backend, "func", backend), "torch") else backend


def _inductor_settings(backend: Any) -> dict[str, Any]:
    """Return the `mode` or `options` argument. Inductor keeps only the options of a mode."""
    options = dict(backend.config)
    if type(backend).__name__ == "_TorchCompileAOTInductorWrapper":
        options["use_aoti"] = True
    if not options:
        return {}
    modes = torch._inductor.list_mode_options(None, backend.dynamic)
    mode = next((mode for mode, meaning in modes.items() if meaning == options), None)
    return {"mode": mode} if mode else {"options": options}


@relies_on_internals(SaveError, "find what allow_in_graph has marked")
def allowed_in_graph() -> Collection[int]:
    """Return the ids of the functions and classes that `allow_in_graph` has marked."""
    rules = sys.modules.get("torch._dynamo.trace_rules")
    return (rules._allowed_callable_ids.function_ids or ()) if rules else ()


@relies_on_internals(SaveError, "find what nonstrict_trace has marked")
def is_traced_loosely(function: object) -> bool:
    """Whether this function, which is allowed in the graph, is a wrapper from `nonstrict_trace`."""
    return id(function) in torch._dynamo.trace_rules._nonstrict_trace_callable_ids


def compile_again(target: Any, arguments: dict[str, Any]) -> Any:
    if "disabled" in arguments:
        return torch.compiler.disable(target, **arguments["disabled"])
    if unknown := arguments.keys() - inspect.signature(torch.compile).parameters.keys():
        raise LoadError(
            f"this was compiled with {', '.join(sorted(unknown))}, which torch.compile does not "
            f"take in torch {torch.__version__}"
        )
    if "dynamic_shapes" in arguments and _declares_shapes(target):
        arguments = arguments | {"dynamic_shapes": None}
    if "mode" in arguments and "options" in arguments:  # The options are only a guard filter.
        meaning = torch._inductor.list_mode_options(arguments["mode"], arguments.get("dynamic"))
        arguments = arguments | {"mode": None, "options": meaning | arguments["options"]}
    # torch.compile takes some of the options out of the dict that it is given.
    options = {"options": dict(arguments["options"])} if "options" in arguments else {}
    return torch.compile(target, **{**arguments, **options})


@relies_on_internals(LoadError, "find a function's dynamic shapes")
def _declares_shapes(target: Any) -> bool:
    """Whether a decorator set the target's shapes. torch.compile then rejects `dynamic_shapes`."""
    from torch.fx.experimental.dynamic_spec import _resolve_dynamic_shapes

    return _resolve_dynamic_shapes(target, None) is not None


@relies_on_internals(LoadError, "rebuild a compiled module")
def blank_wrapper() -> Module:
    from torch._dynamo.eval_frame import OptimizedModule

    return object.__new__(OptimizedModule)


@relies_on_internals(LoadError, "rebuild a compiled module")
def fill_wrapper(wrapper: Module, attributes: dict[str, Any], example: Module) -> None:
    """Make a blank wrapper compile as `example` does. Its inner module may still be blank."""
    # Where an environment variable turns dynamo off, torch.compile returns what it was given.
    context = vars(example).get("dynamo_ctx") or torch._dynamo.eval_frame.DisableContext()
    state = vars(wrapper)
    state.update(attributes, dynamo_ctx=context)
    wrapper._initialize()
    state.update(attributes)
    state.update(
        _torchdynamo_orig_callable=wrapper._orig_mod.forward, _torchdynamo_wrapper_id=id(wrapper)
    )
    if "get_compiler_config" in vars(example):
        state["get_compiler_config"] = example.get_compiler_config
