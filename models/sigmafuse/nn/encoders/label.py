"""SigLIP's text tower, which embeds label names in the space of its image embeddings."""

from pathlib import Path
from typing import Self

import torch
from torch.nn.functional import normalize
from transformers import SiglipTextConfig, SiglipTextModel

from sigmafuse.bundle.graph_files import TOKENIZER_FILE, GraphConfig
from sigmafuse.nn.base import Encoder, Tensors
from sigmafuse.nn.encoders.checkpoint import (
    build_model_config,
    get_portable_config,
    load_pretrained,
    read_model_config,
)


class LabelEncoder(Encoder):
    kind = "label-encoder"
    auxiliary_files = (TOKENIZER_FILE,)

    def __init__(self, config: GraphConfig, model: SiglipTextModel | None = None) -> None:
        super().__init__(config)
        self.model = model or SiglipTextModel(build_model_config(SiglipTextConfig, config["model"]))

    @classmethod
    def from_pretrained(cls, directory: Path) -> Self:
        config = build_model_config(SiglipTextConfig, read_model_config(directory)["text_config"])
        model = load_pretrained(SiglipTextModel, config, directory)
        return cls({"model": get_portable_config(model)}, model)

    def forward(self, inputs: Tensors) -> Tensors:
        return {"label_vector": normalize(self.model(inputs["ids"]).pooler_output.float(), dim=-1)}

    def create_example_inputs(self) -> Tensors:
        length = self.config["model"]["max_position_embeddings"]
        return {"ids": torch.zeros(2, length, dtype=torch.int64)}

    def get_dynamic_axes(self) -> dict[str, dict[int, str]]:
        return {"ids": {0: "batch"}}
