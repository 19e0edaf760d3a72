"""Loads transformers configs and weights without running any code that a checkpoint names."""

import json
from pathlib import Path
from typing import Any

import transformers

from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.core.errors import EncoderError


def read_model_config(directory: Path) -> GraphConfig:
    """Read the `config.json` of a pretrained model as plain data."""
    config: GraphConfig = json.loads((directory / "config.json").read_bytes())
    return config


def build_model_config(config_class: Any, values: GraphConfig) -> Any:
    """Build a transformers config from only those `values` that describe the architecture.

    Other keys, such as `attn_implementation`, make transformers download and run kernel code.
    """
    architecture_keys = config_class().to_dict().keys() - {"_name_or_path", "model_type", "dtype"}
    return config_class(**{key: values[key] for key in architecture_keys & values.keys()})


def load_pretrained(model_class: Any, config: Any, directory: Path, **options: Any) -> Any:
    """Load safetensors weights. Raise `EncoderError` if any weight would stay uninitialized."""
    verbosity = transformers.logging.get_verbosity()
    # Loading one tower of a model makes transformers list the other's weights as unexpected.
    transformers.logging.set_verbosity_error()
    try:
        model, loading_info = model_class.from_pretrained(
            directory,
            config=config,
            dtype="float32",
            use_safetensors=True,
            output_loading_info=True,
            **options,
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise EncoderError(
            f"its checkpoint lacks {len(missing_keys)} of the weights, such as {missing_keys[0]}"
        )
    return model


def get_portable_config(model: Any) -> GraphConfig:
    """Return the config of `model` without the path that it was loaded from."""
    return {key: value for key, value in model.config.to_dict().items() if key != "_name_or_path"}
