"""A frozen Whisper encoder that runs at the audio's actual length, and computes the spectrogram."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, gelu, layer_norm, scaled_dot_product_attention
from transformers import WhisperConfig, WhisperModel
from transformers.audio_utils import mel_filter_bank
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.core.audio import SAMPLE_RATE, SAMPLES_PER_TOKEN, STATES_PER_TOKEN
from sigmafuse.core.errors import EncoderError
from sigmafuse.nn.attention import merge_heads, split_heads
from sigmafuse.nn.base import Encoder, Tensors
from sigmafuse.nn.encoders.checkpoint import (
    build_model_config,
    get_portable_config,
    load_pretrained,
    read_model_config,
)

_FFT_SIZE = 400
_HOP_LENGTH = 160
_FRAMES_PER_TOKEN = SAMPLES_PER_TOKEN // _HOP_LENGTH


def load_whisper(directory: Path) -> Any:
    values = read_model_config(directory)
    if (model_type := values.get("model_type")) != "whisper":
        raise EncoderError(
            f"it is a {model_type} model, but an audio encoder must be a Whisper model"
        )
    return load_pretrained(WhisperModel, build_model_config(WhisperConfig, values), directory)


class AudioEncoder(Encoder):
    """Padding is masked at every step, so that outputs do not depend on the rest of the batch."""

    kind = "audio-encoder"

    def __init__(self, config: GraphConfig, model: Any = None) -> None:
        super().__init__(config)
        self.model: Any = model or WhisperEncoder(
            build_model_config(WhisperConfig, config["model"])
        )
        bin_count = _FFT_SIZE // 2 + 1
        angles = (
            2
            * torch.pi
            * torch.outer(torch.arange(bin_count), torch.arange(_FFT_SIZE)).double()
            / _FFT_SIZE
        )
        dft_kernels = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(_FFT_SIZE)
        self.dft_kernels = nn.Buffer(dft_kernels.float()[:, None])
        mel_bin_count = config["model"]["num_mel_bins"]
        filters = mel_filter_bank(
            bin_count, mel_bin_count, 0, SAMPLE_RATE / 2, SAMPLE_RATE, "slaney", "slaney"
        )
        self.mel_filters = nn.Buffer(torch.tensor(filters).float().T.repeat(1, 2))

    @classmethod
    def from_pretrained(cls, directory: Path) -> Self:
        model = load_whisper(directory)
        return cls({"model": get_portable_config(model)}, model.encoder)

    def forward(self, inputs: Tensors) -> Tensors:
        model, token_mask = self.model, inputs["mask"]
        frame_mask = token_mask[:, :, None].expand(-1, -1, _FRAMES_PER_TOKEN).flatten(1)[:, None]
        mel = self._compute_log_mel(inputs["samples"].flatten(1), frame_mask).to(model.dtype)
        conv_features = gelu(model.conv2(gelu(model.conv1(mel)) * frame_mask)).transpose(1, 2)
        states = conv_features + model.embed_positions(
            torch.arange(conv_features.shape[1], device=conv_features.device)
        )
        attention_mask = (
            token_mask[:, :, None].expand(-1, -1, STATES_PER_TOKEN).flatten(1)[:, None, None]
        )
        hidden_states = []
        for layer in model.layers:
            states = _run_layer(layer, states, attention_mask)
            hidden_states.append(states)
        normalized_shape = [self.config["model"]["d_model"]]
        # Tokens are taken before the position embeddings, so they describe only local content.
        tokens = torch.unflatten(conv_features.float(), 1, (-1, STATES_PER_TOKEN)).mean(2)
        return {
            "tokens": layer_norm(tokens, normalized_shape),
            "middle": layer_norm(
                hidden_states[len(hidden_states) // 2 - 1].float(), normalized_shape
            ),
            "last": model.layer_norm(states).float(),
        }

    def _compute_log_mel(self, samples: Tensor, frame_mask: Tensor) -> Tensor:
        power = (
            conv1d(samples[:, None], self.dft_kernels, stride=_HOP_LENGTH, padding=_FFT_SIZE // 2)[
                ..., :-1
            ]
            ** 2
        )
        log_mel = torch.where(frame_mask, (self.mel_filters @ power).clamp_min(1e-10).log10(), -10)
        log_mel = torch.maximum(log_mel, log_mel.amax((1, 2), keepdim=True) - 8)
        return (log_mel + 4) / 4 * frame_mask

    def create_example_inputs(self) -> Tensors:
        mask = torch.tensor([[True, True, True], [True, True, False]])
        return {"samples": torch.zeros(2, 3, SAMPLES_PER_TOKEN), "mask": mask}

    def get_dynamic_axes(self) -> dict[str, dict[int, str]]:
        return {name: {0: "batch", 1: "length"} for name in ("samples", "mask")}


def _run_layer(layer: Any, states: Tensor, attention_mask: Tensor) -> Tensor:
    """Run `layer` with a mask. The transformers encoder takes none, and requires 30 seconds."""
    attention, normalized = layer.self_attn, layer.self_attn_layer_norm(states)
    queries, keys, values = (
        split_heads(projection(normalized), attention.num_heads)
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    attention_output = scaled_dot_product_attention(queries, keys, values, attention_mask)
    states = states + attention.out_proj(merge_heads(attention_output))
    output: Tensor = states + layer.fc2(gelu(layer.fc1(layer.final_layer_norm(states))))
    return output
