"""Saves and restores `self.log`'s metrics, which drive schedulers, stopping and the best model."""

import dataclasses
from importlib import import_module
from typing import Any

import torch

from achar.integrations._trainers.journal import Notes

_TABLES = ("_callback_metrics", "_logged_metrics", "_progress_bar_metrics")
_SUMS = (
    "value",
    "cumulated_batch_size",
    "has_reset",
    "_update_count",
    "_forward_cache",
    "_computed",
)


def read(trainer: Any) -> Notes:
    connector, results = trainer._logger_connector, trainer.fit_loop.epoch_loop._results
    return {
        "tables": {name: dict(getattr(connector, name)) for name in _TABLES},
        "first_loop_iter": connector._first_loop_iter,
        "results": {key: _read_result(result) for key, result in results.items()},
    }


def _read_result(result: Any) -> Notes:
    meta = {
        field.name: getattr(result.meta, field.name) for field in dataclasses.fields(result.meta)
    }
    sync, reduction = meta.pop("_sync"), meta["reduce_fx"]
    if getattr(torch, name := getattr(reduction, "__name__", ""), None) is reduction:
        meta["reduce_fx"] = name
    return {
        "meta": meta,
        "sync": {"_should": sync.should, "rank_zero_only": sync.rank_zero_only},
        "is_tensor": result.is_tensor,
        "sums": {name: getattr(result, name) for name in _SUMS if hasattr(result, name)},
    }


def write(trainer: Any, notes: Notes) -> None:
    connector, results = trainer._logger_connector, trainer.fit_loop.epoch_loop._results
    vars(connector).update(notes["tables"], _first_loop_iter=notes["first_loop_iter"])
    module = import_module(type(results).__module__)
    results.clear()
    for key, saved in notes["results"].items():
        meta = module._Metadata(**saved["meta"])
        meta.sync = module._Sync(fn=trainer.strategy.reduce, **saved["sync"])
        results[key] = module._ResultMetric(meta, saved["is_tensor"])
        vars(results[key].to(trainer.strategy.root_device)).update(saved["sums"])
