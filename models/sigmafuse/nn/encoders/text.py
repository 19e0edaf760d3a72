"""A sentence encoder of the BERT family, with its pooling inside the graph."""

import copy
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize
from transformers import CONFIG_MAPPING, AutoModel

from sigmafuse.bundle.graph_files import TOKENIZER_FILE, GraphConfig
from sigmafuse.core.errors import EncoderError
from sigmafuse.nn.attention import compute_masked_mean
from sigmafuse.nn.base import Tensors, TunableEncoder
from sigmafuse.nn.encoders.checkpoint import (
    build_model_config,
    get_portable_config,
    load_pretrained,
    read_model_config,
)
from sigmafuse.nn.encoders.sentence_config import read_sentence_config

_SUPPORTED_MODEL_TYPES = ("bert", "mpnet", "roberta", "xlm-roberta")
_DEFAULT_MAX_LENGTH = 256
_MASKED_SCORE = -1e4  # finite in every precision
# Tokens come from an early layer, as for images, because there each still describes its own word.
_TOKEN_LAYER_INDEX = 1


class TextEncoder(TunableEncoder):
    kind = "text-encoder"
    auxiliary_files = (TOKENIZER_FILE,)

    def __init__(self, config: GraphConfig, model: Any = None) -> None:
        super().__init__(config)
        self.model = model or AutoModel.from_config(
            _build_text_config(config["model"]), add_pooling_layer=False
        )

    @classmethod
    def from_pretrained(cls, directory: Path) -> Self:
        model_config = _build_text_config(read_model_config(directory))
        sentence_config = read_sentence_config(directory, model_config.hidden_size)
        model = load_pretrained(AutoModel, model_config, directory, add_pooling_layer=False)
        # RoBERTa and MPNet reserve two positions for padding.
        reserved_positions = 0 if model_config.model_type == "bert" else 2
        max_length = model_config.max_position_embeddings - reserved_positions
        config = {
            "model": get_portable_config(model),
            "window": min(max(sentence_config.max_length, _DEFAULT_MAX_LENGTH), max_length),
            "pooling": sentence_config.pooling,
        }
        return cls(config, model)

    def forward(self, inputs: Tensors) -> Tensors:
        output = self.model(inputs["ids"], inputs["mask"], output_hidden_states=True)
        states, embedding = self._read_last_layer(output.last_hidden_state, inputs["mask"])
        early_states = output.hidden_states[_TOKEN_LAYER_INDEX].float()
        lexical_embedding = normalize(compute_masked_mean(early_states, inputs["mask"]))
        return {
            "tokens": layer_norm(early_states, [self.config["model"]["hidden_size"]]),
            "states": states,
            "pooled": torch.cat([embedding, lexical_embedding[:, None]], 1),
        }

    def get_top_modules(self) -> list[nn.Module]:
        return list(self.model.encoder.layer[self._lower_layer_count :])

    def run_lower_layers(self, inputs: Tensors) -> Tensor:
        layers = slice(self._lower_layer_count)
        return self._run_layers(layers, self.model.embeddings(inputs["ids"]), inputs["mask"])

    def run_top_layers(self, lower_states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        layers = slice(self._lower_layer_count, None)
        return self._read_last_layer(self._run_layers(layers, lower_states, mask), mask)

    @property
    def _lower_layer_count(self) -> int:
        return max(len(self.model.encoder.layer) - self.TOP_LAYER_COUNT, _TOKEN_LAYER_INDEX)

    def _run_layers(self, layers: slice, states: Tensor, mask: Tensor) -> Tensor:
        """Run a copy of the stack, because it supplies MPNet's layers with a position bias."""
        stack = copy.copy(self.model.encoder)
        stack._modules = stack._modules | {"layer": stack.layer[layers]}
        bias = torch.where(mask[:, None, None].bool(), 0.0, _MASKED_SCORE)
        output: Tensor = stack(states, attention_mask=bias)[0]
        return output

    def _read_last_layer(self, states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        states, is_cls_pooled = states.float(), self.config["pooling"] == "first"
        embedding = states[:, 0] if is_cls_pooled else compute_masked_mean(states, mask)
        normalized = layer_norm(states, [self.config["model"]["hidden_size"]])
        return normalized, normalize(embedding)[:, None]

    def create_example_inputs(self) -> Tensors:
        # One row is padded, because tracing would otherwise omit the mask.
        mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
        return {"ids": 3 * mask, "mask": mask}

    def get_dynamic_axes(self) -> dict[str, dict[int, str]]:
        return {name: {0: "batch", 1: "length"} for name in ("ids", "mask")}


def _build_text_config(values: GraphConfig) -> Any:
    if (model_type := values.get("model_type")) not in _SUPPORTED_MODEL_TYPES:
        raise EncoderError(
            f"it is a {model_type} model, but the type of a text encoder must be one of "
            f"{', '.join(_SUPPORTED_MODEL_TYPES)}"
        )
    return build_model_config(CONFIG_MAPPING[model_type], values)
