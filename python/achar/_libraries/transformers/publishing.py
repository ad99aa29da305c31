"""Says what `save_pretrained` would write of a model, without writing it or changing the model."""

import json
from typing import Any

from transformers import PreTrainedModel

from achar._errors import SaveError


def describe(model: Any, state: dict[str, Any]) -> tuple[list[str], dict[str, str]] | None:
    """Return the names in `state` to publish, and the text of each configuration file.

    Returns `None` for a model that needs more, which only its own `save_pretrained` knows.
    """
    extras = ("hf_quantizer", "_hf_peft_config_loaded", "_auto_class")
    if not isinstance(model, PreTrainedModel) or any(getattr(model, x, None) for x in extras):
        return None
    if any(type(module).__module__.startswith("peft.") for module in model.modules()):
        raise SaveError("it has PEFT's layers, which its configuration does not describe")
    if any(tensor.is_meta for tensor in state.values()):  # They are offloaded.
        return None
    if not hasattr(model, "get_expanded_tied_weights_keys"):  # It came with transformers 5.
        return None
    # A tie that the configuration does not declare would not be made again, so both names stay.
    ties = model.get_expanded_tied_weights_keys(all_submodels=True)
    left = {name for name, source in ties.items() if _are_tied(state.get(name), state.get(source))}
    left.update(model._keys_to_ignore_on_save or ())
    return [name for name in state if name not in left], _configurations(model)


def in_original_format(model: PreTrainedModel, weights: dict[str, Any]) -> Any:
    """Undo the renaming and merging that `from_pretrained` does, which other programs lack."""
    from transformers.core_model_loading import revert_weight_conversion

    return revert_weight_conversion(model, weights)


def _are_tied(one: Any, other: Any) -> bool:
    if one is None or other is None:
        return False
    return one is other or (type(one) is type(other) and one.is_set_to(other))


def _configurations(model: PreTrainedModel) -> dict[str, str]:
    config = json.loads(model.config.to_json_string())
    config.pop("transformers_weights", None)
    config["architectures"] = [type(model).__name__.removeprefix("FSDP")]
    config["dtype"] = str(model.dtype).removeprefix("torch.")
    files = {"config.json": json.dumps(config, indent=2, sort_keys=True) + "\n"}
    if model.can_generate():
        generation = model.generation_config.to_json_string(keys_to_pop=["compile_config"])
        files["generation_config.json"] = generation
    return files
