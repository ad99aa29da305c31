"""Maps the names that files store to the modules that define them now.

A stream calls `achar._rebuild.tensor_parameter`, wherever that function is defined. The names and
their signatures are part of the format, so a name may move to another module but is never removed.
"""

from importlib import import_module
from typing import Literal, NamedTuple

Trust = Literal["data", "listed", "setter", "path", "code"]
"""What a load needs before it may call a name.

`data` needs no trust: the function checks its arguments, and calls only the loading methods of
classes that are trusted already. `listed` has to be named in `trust=`. So does `setter`, which
changes its first argument. `path` opens a file that the stream names, and `code` makes, imports or
compiles code. Both need `trust=True`, as does any private name of achar that is not in this module.
"""


class Row(NamedTuple):
    home: str
    trust: Trust


_TABLE: dict[str, dict[Trust, str]] = {
    "_cache.decorator": {"listed": "Cache"},
    "_errors": {"listed": "ArgumentError"},
    "_io.references": {"path": "file_checked"},
    "_libraries.accelerate.rebuild": {"setter": "accelerate_state"},
    "_libraries.jax.rebuild": {"data": "jax_array jax_key"},
    "_libraries.keras.rebuild": {"code": "keras_blank keras_fill"},
    "_libraries.multiprocessing.rebuild": {
        "listed": "shared_lock shared_value",
        "code": "shared_manager",
    },
    "_libraries.numpy.mapped": {"path": "array_mapped"},
    "_libraries.numpy.rebuild": {
        "data": "array_attributes array_blank array_dtype array_fill array_masked array_scalar "
        "array_view"
    },
    "_libraries.pandas.rebuild": {
        "data": "frame_annotate frame_categorical frame_columns frame_index frame_levels "
        "frame_masked frame_matrix frame_range frame_series frame_strings frame_text frame_zoned"
    },
    "_libraries.sacred.rebuild": {
        "code": "sacred_config sacred_fill sacred_function sacred_running"
    },
    "_libraries.scipy.rebuild": {"data": "sparse_make"},
    "_libraries.torch.internals.samplers": {
        "data": "sampler_rank sampler_workers",
        "listed": "sampler_batches sampler_draws sampler_ranked sampler_start ForeignIndices "
        "ForeignRank",
    },
    "_libraries.torch.rebuild.compiled": {"code": "compiled_blank compiled_callable compiled_fill"},
    "_libraries.torch.rebuild.devices": {"data": "device_event device_stream"},
    "_libraries.torch.rebuild.graphs": {
        "code": "graph_exported graph_fill graph_module graph_node graph_nodes"
    },
    "_libraries.torch.rebuild.modules": {
        "data": "nn_hooks nn_parametrized nn_recurrent nn_repack nn_transformer",
        "listed": "nn_distributed",
        "setter": "nn_join",
    },
    "_libraries.torch.rebuild.operators": {"code": "operator_custom operator_register"},
    "_libraries.torch.rebuild.optimizers": {"data": "optimizer_scheduled"},
    "_libraries.torch.rebuild.torchscript": {
        "code": "torchscript_fill torchscript_function torchscript_mkldnn torchscript_module"
    },
    "_libraries.torch.rebuild.tensors": {
        "data": "tensor_attributes tensor_generator tensor_jagged tensor_leaf tensor_meta "
        "tensor_mkldnn tensor_nested tensor_parameter tensor_quantized tensor_sparse "
        "tensor_uninitialized tensor_wrapper",
        "listed": "tensor_generator_default",
    },
    "_libraries.wrapt.rebuild": {"code": "wrapper_proxy wrapper_proxy_fill"},
    "_objects.classes.rebuild": {"code": "cls_begin cls_finish cls_generate cls_method cls_set"},
    "_objects.classes.rebuild_hints": {
        "code": "hint_alias hint_alias_fill hint_forward hint_variable"
    },
    "_objects.functions.narrowed": {"listed": "Narrowed"},
    "_objects.functions.rebuild": {
        "code": "function_annotator function_choose function_code function_fill function_make "
        "function_namespace"
    },
    "_objects.functions.rebuild_modules": {"code": "module_file module_fill module_import"},
    "_objects.load_context": {"data": "external_object"},
    "_objects.placeholder": {"data": "std_placeholder", "listed": "_AttributeGoneError _UseError"},
    "_objects.stdlib.cycles": {"setter": "cycle_prime"},
    "_objects.stdlib.rebuild": {
        "data": "std_memoryview",
        "listed": "std_closed_file std_construct std_context_variable std_dead_reference "
        "std_ended_thread std_sentinel std_sentinel_or",
        "setter": "std_fill",
        "code": "std_from_environment",
    },
    "_objects.stdlib.rebuild_logs": {"code": "log_attach log_fill log_handler log_path"},
    "_objects.stdlib.rebuild_wrappers": {"code": "wrapper_cached wrapper_fill wrapper_singleton"},
    "_objects.stdlib.sharing": {"data": "std_share_dicts"},
    "_session.notebook": {"code": "session_globals session_variable"},
    "_state.random_state": {"data": "random_state"},
}
ROWS = {
    name: Row(f"achar.{home}", trust)
    for home, groups in _TABLE.items()
    for trust, names in groups.items()
    for name in names.split()
}

FORMER_NAMES = {
    "achar._background.save_async": "achar",
    "achar._cache.Cache": __name__,
    "achar._cache.__dict__": "achar",
    "achar._cache.cache": "achar",
    "achar._code.naming.list_registry_pickle_by_value": "achar.pickle",
    "achar._code.naming.register_pickle_by_value": "achar.pickle",
    "achar._code.naming.unregister_pickle_by_value": "achar.pickle",
    "achar._errors.ArgumentError": __name__,
    "achar._export.export": "achar",
    "achar._fingerprint.fingerprint": "achar",
    "achar._fingerprint.why_different": "achar",
    "achar._load.load": "achar",
    "achar._load_into.load_into": "achar",
    "achar._open.open": "achar",
    "achar._placeholder._AttributeGoneError": __name__,
    "achar._placeholder._UseError": __name__,
    "achar._rebuild.sampler.ForeignIndices": __name__,
    "achar._rebuild.sampler.ForeignRank": __name__,
    "achar._reducers.register": "achar",
    "achar._save.save": "achar",
    "achar._wrap._Wrapped": "achar._libraries.multiprocessing.wrap",
    "achar._wrap._WrappedCallable": "achar._libraries.multiprocessing.wrap",
    "achar._wrap.wrap": "achar",
}
"""The other private names that version 0.1.0 stored or hashed, each with its current module."""


def former(module: str, name: str) -> object:
    """Resolve a former name for other unpicklers, as the `__getattr__` of its former module."""
    if f"{module}.{name}" not in FORMER_NAMES:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(import_module(FORMER_NAMES[f"{module}.{name}"]), name)


def __getattr__(name: str) -> object:
    if name not in ROWS:
        raise AttributeError(
            f"achar has no rebuilding function {name!r}; a newer version may have written this"
        )
    value = globals()[name] = getattr(import_module(ROWS[name].home), name)
    return value
