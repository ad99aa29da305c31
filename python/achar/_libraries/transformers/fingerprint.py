"""Fingerprints tokenizers, models and pipelines without their folders or the traces of calls."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_hexdigest

from achar import _libraries
from achar._fingerprint.instances import without
from achar._native.walk import Named, Recipe

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession

_SET_BY_USE = ("deprecation_warnings", "_in_target_context_manager")
_ORIGIN = ("name_or_path", "_name_or_path", "_commit_hash", "is_local", "local_files_only")
# The backend's JSON begins with its truncation and padding, which each call sets afresh.
_FIRST_LASTING_KEY = '"added_tokens":'


def _drop_origin(attributes: dict[str, Any], session: "FingerprintSession") -> None:
    for name in attributes.keys() & _ORIGIN:
        if not session.is_mentioned(name.lstrip("_")):
            del attributes[name]


def _revise_loaded(twin: object, session: "FingerprintSession") -> None:
    _drop_origin(vars(twin), session)


def _revise_generation(twin: Any, session: "FingerprintSession") -> None:
    """Replace a string's hash, which varies by process, with what it is kept to tell."""
    if "_original_object_hash" in vars(twin):
        twin._original_object_hash = twin._original_object_hash == hash(twin)
    _drop_origin(vars(twin), session)


def _revise_tokenizer(twin: Any, session: "FingerprintSession") -> None:
    attributes = vars(twin)
    # Saving and loading turns strings into `AddedToken`s, whose settings the vocabulary has too.
    for name in ("init_kwargs", "_special_tokens_map"):
        given = sorted(attributes.get(name, {}).items())
        attributes[name] = {key: _as_text(value) for key, value in given}
    has_backend = hasattr(attributes.get("_tokenizer"), "to_str")
    for table in (attributes, attributes["init_kwargs"]):
        _drop_origin(table, session)
        _drop_files(table, has_backend, session)
    if hasattr(twin, "bpe"):
        attributes.pop("cache", None)  # The words that it has split so far.
    drop_last_call(twin, session)


def drop_last_call(twin: Any, session: "FingerprintSession") -> None:
    without(*_SET_BY_USE)(twin, session)
    if hasattr(vars(twin).get("_tokenizer"), "to_str"):
        vars(twin)["_tokenizer"] = _lasting(twin._tokenizer)


def _as_text(value: object) -> object:
    return str(value) if type(value).__name__ == "AddedToken" else value


def _drop_files(table: dict[str, Any], has_backend: bool, session: "FingerprintSession") -> None:
    for name, path in list(table.items()):
        if not name.endswith("_file") or session.is_mentioned(name):
            continue
        if has_backend:
            del table[name]
        elif isinstance(path, str | Path) and Path(path).is_file():
            # A tokenizer written in Python may leave its vocabulary out of its pickle.
            table[name] = xxh3_128_hexdigest(Path(path).read_bytes())


def _lasting(backend: Any) -> Any:
    text = backend.to_str()
    lasting = Recipe(type(backend), (Named(None, text[max(text.find(_FIRST_LASTING_KEY), 0) :]),))
    sampling = _libraries.hook("tokenizers", "reducers").settings_of(backend.model)
    return (lasting, sampling) if sampling else lasting


REVISERS = {
    "GenerationConfig": _revise_generation,
    "Pipeline": without("call_count"),
    "PreTrainedConfig": _revise_loaded,
    "PretrainedConfig": _revise_loaded,
    "PreTrainedModel": _revise_loaded,
    "PreTrainedTokenizerBase": _revise_tokenizer,
}
