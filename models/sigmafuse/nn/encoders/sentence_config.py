"""Reads a sentence-transformers model's settings, and rejects those that are not supported."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tokenizers import Tokenizer

from sigmafuse.bundle.graph_files import TOKENIZER_FILE
from sigmafuse.core.errors import EncoderError

Pooling = Literal["first", "mean"]

# The embedding is normalized, so dividing by the square root of the length equals the mean.
_POOLING_BY_MODE: dict[str, Pooling] = {
    "cls": "first",
    "cls_token": "first",
    "mean": "mean",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean",
}
_SUPPORTED_MODULES = ("Transformer", "Pooling", "Normalize")
_LEGACY_MODE_PREFIX = "pooling_mode_"


class SentenceConfig(NamedTuple):
    pooling: Pooling
    max_length: int  # in tokens; 0 if the model states none


def read_sentence_config(directory: Path, hidden_size: int) -> SentenceConfig:
    """Raise `EncoderError` if the embedding would differ from that of sentence-transformers.

    A plain transformers checkpoint has none of these files, and is mean-pooled.
    """
    modules = _read_json(directory / "modules.json") or []
    module_paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    for module_type in module_paths:
        if module_type not in _SUPPORTED_MODULES:
            raise _build_unsupported_error(f"a {module_type} module")
    model = _read_json(directory / "config_sentence_transformers.json")
    if prompt := (model.get("prompts") or {}).get(model.get("default_prompt_name")):
        raise _build_unsupported_error(f"the default prompt {prompt!r}")
    if (model.get("truncate_dim") or hidden_size) < hidden_size:
        raise _build_unsupported_error(f"truncate_dim={model['truncate_dim']}")
    transformer = _read_json(directory / "sentence_bert_config.json")
    _check_transformer_settings(transformer, directory)

    max_length = transformer.get("max_seq_length")
    if modules and not max_length:  # version 6 stores it with the tokenizer
        max_length = _read_json(directory / "tokenizer_config.json").get("model_max_length")
    pooling = _read_json(directory / module_paths.get("Pooling", "1_Pooling") / "config.json")
    return SentenceConfig(_parse_pooling(pooling), int(max_length or 0))


def _check_transformer_settings(settings: dict[str, Any], directory: Path) -> None:
    if settings.get("processing_kwargs"):
        raise _build_unsupported_error("processing_kwargs")
    output_name = settings.get("modality_config", {}).get("text", {}).get("method_output_name")
    if output_name not in (None, "last_hidden_state"):
        raise _build_unsupported_error(f"the output {output_name!r}")
    if settings.get("do_lower_case"):
        normalizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE)).normalizer
        if normalizer is None or "A" in normalizer.normalize_str("A"):
            raise _build_unsupported_error("do_lower_case with a case-sensitive tokenizer")


def _parse_pooling(settings: dict[str, Any]) -> Pooling:
    """Version 6 stores `pooling_mode`, and earlier versions store one flag for each mode."""
    flagged_modes = [
        key.removeprefix(_LEGACY_MODE_PREFIX)
        for key, is_enabled in settings.items()
        if key.startswith(_LEGACY_MODE_PREFIX) and is_enabled
    ]
    modes = settings.get("pooling_mode") or flagged_modes or "mean"
    mode = modes if isinstance(modes, str) else "+".join(modes)
    if mode not in _POOLING_BY_MODE:
        raise _build_unsupported_error(f"the pooling mode {mode!r}")
    return _POOLING_BY_MODE[mode]


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _build_unsupported_error(feature: str) -> EncoderError:
    return EncoderError(
        f"it uses {feature}, which is not supported. Choose a model that consists of a "
        "transformer with mean or CLS pooling"
    )
