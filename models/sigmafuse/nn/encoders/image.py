"""A SigLIP vision encoder, with its pixel normalization inside the graph."""

import json
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize
from transformers import SiglipVisionConfig, SiglipVisionModel

from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.core.errors import EncoderError
from sigmafuse.nn.base import Tensors, TunableEncoder
from sigmafuse.nn.encoders.checkpoint import (
    build_model_config,
    get_portable_config,
    load_pretrained,
    read_model_config,
)

# In later layers every token, including a blank one, encodes the entire image, so a sigma computed
# from it would not describe its own patch.
_TOKEN_LAYER_INDEX = 2
_MOTION_LAYER_INDEX = 3  # its differences between frames discriminate motions best


class ImageEncoder(TunableEncoder):
    kind = "image-encoder"

    def __init__(self, config: GraphConfig, model: SiglipVisionModel | None = None) -> None:
        super().__init__(config)
        self.model = model or SiglipVisionModel(
            build_model_config(SiglipVisionConfig, config["model"])
        )
        self.pixel_mean = torch.nn.Buffer(255 * torch.tensor(config["mean"]))
        self.pixel_std = torch.nn.Buffer(255 * torch.tensor(config["std"]))

    @classmethod
    def from_pretrained(cls, directory: Path) -> Self:
        values = read_model_config(directory)
        if (model_type := values.get("model_type")) not in ("siglip", "siglip_vision_model"):
            raise EncoderError(
                f"it is a {model_type} model, but an image encoder must be a "
                "fixed-resolution SigLIP or SigLIP 2 model"
            )
        model_config = build_model_config(SiglipVisionConfig, values.get("vision_config", values))
        model = load_pretrained(SiglipVisionModel, model_config, directory)
        processor_config = json.loads((directory / "preprocessor_config.json").read_bytes())
        config = {
            "model": get_portable_config(model),
            "mean": processor_config["image_mean"],
            "std": processor_config["image_std"],
            "resample": processor_config["resample"],
        }
        return cls(config, model)

    def forward(self, inputs: Tensors) -> Tensors:
        """Images must be square, with a side of at most the encoder's `image_size`."""
        hidden_states = [self._embed_patches(inputs["pixels"])]
        for layer in self._layers:
            hidden_states.append(layer(hidden_states[-1], None))
        states, pooled = self._read_last_layer(hidden_states[-1])
        motion_states = hidden_states[min(_MOTION_LAYER_INDEX, len(hidden_states) - 1)]
        return {
            "tokens": self._normalize_states(hidden_states[_TOKEN_LAYER_INDEX]),
            "states": states,
            "shapes": self._normalize_states(motion_states),
            "pooled": pooled,
        }

    def get_top_modules(self) -> list[nn.Module]:
        model: Any = self.model
        return [*self._layers[self._lower_layer_count :], model.post_layernorm, model.head]

    def run_lower_layers(self, inputs: Tensors) -> Tensor:
        states = self._embed_patches(inputs["pixels"])
        for layer in self._layers[: self._lower_layer_count]:
            states = layer(states, None)
        return states

    def run_top_layers(self, lower_states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """`lower_states` may be a subset of the patches. None is padding, so `mask` is unused."""
        for layer in self._layers[self._lower_layer_count :]:
            lower_states = layer(lower_states, None)
        return self._read_last_layer(lower_states)

    @property
    def _layers(self) -> list[nn.Module]:
        return list(self.model.encoder.layers)

    @property
    def _lower_layer_count(self) -> int:
        return max(len(self._layers) - self.TOP_LAYER_COUNT, _TOKEN_LAYER_INDEX)

    def _embed_patches(self, pixels: Tensor) -> Tensor:
        model: Any = self.model
        pixels = ((pixels.float() - self.pixel_mean) / self.pixel_std).to(model.dtype)
        patches: Tensor = model.embeddings.patch_embedding(pixels.permute(0, 3, 1, 2))
        patches = patches.permute(0, 2, 3, 1)
        return (patches + self._resize_position_embeddings(patches).to(model.dtype)).flatten(1, 2)

    def _read_last_layer(self, states: Tensor) -> tuple[Tensor, Tensor]:
        model: Any = self.model
        normalized = model.post_layernorm(states)
        # The mean token retains information that the encoder's pooling head discards.
        sections = torch.stack([model.head(normalized).float(), normalized.mean(1).float()], 1)
        return self._normalize_states(states), normalize(sections, dim=-1)

    def _normalize_states(self, states: Tensor) -> Tensor:
        return layer_norm(states.float(), [self.config["model"]["hidden_size"]])

    def _resize_position_embeddings(self, patches: Tensor) -> Tensor:
        """Downsample the position embeddings to the grid of `patches` by weighted averaging.

        At full size they are unchanged. Interpolation without averaging, as in transformers, loses
        far more accuracy.
        """
        grid_size = self.config["model"]["image_size"] // self.config["model"]["patch_size"]
        embeddings: Tensor = self.model.embeddings.position_embedding.weight
        table = embeddings.float().view(grid_size, grid_size, -1)
        target_centers = torch.arange(patches.shape[1], device=patches.device).float() + 0.5
        source_centers = (
            (torch.arange(grid_size, device=patches.device).float() + 0.5)
            / grid_size
            * (target_centers[-1:] + 0.5)
        )
        weights = normalize((1 - (target_centers[:, None] - source_centers).abs()).relu(), p=1)
        return (weights @ (weights @ table).transpose(0, 1)).transpose(0, 1)

    def create_example_inputs(self) -> Tensors:
        image_size = self.config["model"]["image_size"]
        return {"pixels": torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8)}

    def get_dynamic_axes(self) -> dict[str, dict[int, str]]:
        return {"pixels": {0: "batch", 1: "side", 2: "side"}}
