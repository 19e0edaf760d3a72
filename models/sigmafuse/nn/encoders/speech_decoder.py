"""Whisper's decoder as a graph that takes one token at a time."""

import json
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import gelu
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperDecoder

from sigmafuse.bundle.graph_files import TOKENIZER_FILE, GraphConfig
from sigmafuse.bundle.tensor_names import DECODER_ENCODER_STATES_INPUT, DECODER_POSITION_INPUT
from sigmafuse.nn.base import Encoder, Tensors
from sigmafuse.nn.encoders.audio import load_whisper
from sigmafuse.nn.encoders.checkpoint import build_model_config, get_portable_config


class SpeechDecoder(Encoder):
    kind = "speech-decoder"
    auxiliary_files = (TOKENIZER_FILE,)

    def __init__(self, config: GraphConfig, model: Any = None) -> None:
        super().__init__(config)
        self.model: Any = model or WhisperDecoder(
            build_model_config(WhisperConfig, config["model"])
        )

    @classmethod
    def from_pretrained(cls, directory: Path) -> Self:
        model = load_whisper(directory)
        generation_config = json.loads((directory / "generation_config.json").read_bytes())
        languages = {
            name.strip("<|>"): token for name, token in generation_config["lang_to_id"].items()
        }
        return cls({"model": get_portable_config(model), "languages": languages}, model.decoder)

    def forward(self, inputs: Tensors) -> Tensors:
        """`past` [tokens, layers, width] is a row of zeros, then each earlier step's `memory`."""
        model, past = self.model, inputs["past"]
        position = inputs[DECODER_POSITION_INPUT]
        state = model.embed_tokens(inputs["token"]) + model.embed_positions.weight[position]
        layer_inputs = []
        for index, layer in enumerate(model.layers):
            layer_inputs.append(layer.self_attn_layer_norm(state))
            history = torch.cat([past[:, index], layer_inputs[-1]])[1:]
            state = state + _compute_attention(layer.self_attn, layer_inputs[-1], history)
            query = layer.encoder_attn_layer_norm(state)
            state = state + _compute_attention(
                layer.encoder_attn, query, inputs[DECODER_ENCODER_STATES_INPUT]
            )
            state = state + layer.fc2(gelu(layer.fc1(layer.final_layer_norm(state))))
        logits = model.embed_tokens.weight @ model.layer_norm(state).T
        return {"logits": logits[:, 0], "memory": torch.stack(layer_inputs, 1)}

    def create_example_inputs(self) -> Tensors:
        width, layer_count = (self.config["model"][key] for key in ("d_model", "decoder_layers"))
        return {
            "token": torch.zeros(1, dtype=torch.int64),
            DECODER_POSITION_INPUT: torch.zeros(1, dtype=torch.int64),
            "past": torch.zeros(3, layer_count, width),
            DECODER_ENCODER_STATES_INPUT: torch.zeros(5, width),
        }

    def get_dynamic_axes(self) -> dict[str, dict[int, str]]:
        return {
            "token": {},
            DECODER_POSITION_INPUT: {},
            "past": {0: "tokens"},
            DECODER_ENCODER_STATES_INPUT: {0: "states"},
        }


def _compute_attention(attention: Any, query: Tensor, states: Tensor) -> Tensor:
    """Attend with one `query` [1, W] over `states` [T, W].

    The key and value projections are applied on the query's side, so no key-value cache is needed.
    """
    head_shape = (attention.num_heads, attention.head_dim)
    head_queries = attention.q_proj(query).view(head_shape[0], 1, -1) * attention.head_dim**-0.5
    absorbed_queries = (head_queries @ attention.k_proj.weight.view(*head_shape, -1))[:, 0]
    weighted_states = (absorbed_queries @ states.T).softmax(-1) @ states
    values = (attention.v_proj.weight.view(*head_shape, -1) @ weighted_states[:, :, None]).view(
        1, -1
    )
    output: Tensor = attention.out_proj(values + attention.v_proj.bias)
    return output
