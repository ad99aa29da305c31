"""Says which of a `Trainer`'s objects achar covers, and which the trainer restores itself."""

import inspect
from functools import cache
from types import FunctionType
from typing import Any

import transformers

from achar._errors import SaveError
from achar._objects.functions import bytecode
from achar._state import kinds
from achar.integrations._trainers.coverage import Attributes, Subject, named, stored_weights
from achar.integrations._trainers.hooks import base_names

_GIVEN = (
    *("model", "args", "data_collator", "train_dataset", "eval_dataset", "compute_loss_func"),
    *("compute_metrics", "preprocess_logits_for_metrics"),
)
_LEFT_ALONE = frozenset(
    {"TrainerState", "TrainerControl", "CallbackHandler"}
    | {"GradientState", "PartialState", "AcceleratorState", "ProgressCallback"}
)
# The position in an epoch depends on the first two, and the trainer would ignore a new rate.
_FIXED = ("per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate")
_CACHES = ("_IterableDataset__hffs_cache",)


def subject_of(trainer: Any) -> Subject:
    _prepare_collator(trainer.data_collator, trainer.args)

    def roots() -> dict[str, Any]:
        given = {name: getattr(trainer, name) for name in _GIVEN}
        callbacks = named(trainer.callback_handler.callbacks)
        return {
            **given,
            "trainer": trainer,
            "optimizer": next(iter(optimizers()), None),
            **callbacks,
        }

    def optimizers() -> list[Any]:
        optimizer = trainer.optimizer
        while "AcceleratedOptimizer" in base_names(optimizer):
            optimizer = optimizer.optimizer
        return [] if optimizer is None else [optimizer]

    return Subject(roots, lambda: _weights_of(trainer.model), optimizers, _kind_of, _CACHES)


def _prepare_collator(collator: Any, args: Any) -> None:
    """Create a seeded collator's generator now. At the first batch it is too late to track it."""
    if not hasattr(collator, "create_rng") or collator.seed is None:
        return
    if args.dataloader_persistent_workers:
        raise SaveError(
            "a collator with a seed cannot be resumed exactly in persistent workers. Leave its "
            "seed out, and it draws from the trainer's seeded generator."
        )
    if collator.generator is None and not args.dataloader_num_workers:
        collator.create_rng()


def _weights_of(model: Any) -> dict[str, Any]:
    weights = stored_weights(model)
    if not (adapters := getattr(model, "peft_config", None)):
        return weights
    # PEFT saves only the adapters, and for a prompt encoder only its output.
    paths = {name: set(name.split(".")) for name in weights}
    return {
        name: weights[name]
        for name, path in paths.items()
        if not path.isdisjoint(adapters) and "prompt_encoder" not in path
    }


def _kind_of(obj: Any) -> kinds.Kind | None:
    bases = type(obj).__mro__
    if transformers.Trainer in bases:
        return Attributes(lambda name: name in _GIVEN or name not in _trainers_names())
    if transformers.TrainingArguments in bases:
        return Attributes(_FIXED.__contains__, is_fixed=True)
    if "RemoveColumnsCollator" in base_names(obj):
        # Its columns are in the order of a set of strings, which differs in each process.
        return Attributes("data_collator".__eq__)
    if not _LEFT_ALONE.isdisjoint(base_names(obj)):
        return kinds.LEFT_ALONE
    if transformers.TrainerCallback in bases:
        reporting = ("transformers.integrations", "transformers.utils")
        if any(base.__module__.startswith(reporting) for base in bases):
            return kinds.LEFT_ALONE
    return None


@cache
def _trainers_names() -> frozenset[str]:
    """Return the attribute names that `Trainer` itself uses. Any other belongs to a subclass."""
    methods = (
        inspect.unwrap(each) for each in vars(transformers.Trainer).values() if callable(each)
    )
    codes = (each.__code__ for each in methods if type(each) is FunctionType)
    used = (name for code in codes for part in bytecode.nested(code) for name in part.co_names)
    return frozenset(used)
