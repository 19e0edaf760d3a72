"""Exports pretrained encoders on first use, and loads them for training."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from sigmafuse.backends.base import Backend
from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.engine.encoder import BatchedEncoder
from sigmafuse.export.pretrained import export_encoder
from sigmafuse.inference.preprocessing import Preprocessor
from sigmafuse.modalities.base import EncoderSpec
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.nn.registry import ENCODER_CLASSES
from sigmafuse.training.options import TrainingOptions


def get_encoder_source(modality: str, options: TrainingOptions) -> str:
    return options.encoders.get(modality) or MODALITIES[modality].default_encoder


def export_encoders(sources: Mapping[str, str]) -> dict[str, Path]:
    """Return the graph directory of each modality's pretrained encoder."""
    return {name: export_encoder(ENCODER_CLASSES[name], source) for name, source in sources.items()}


def load_encoders(
    directories: Mapping[str, Path],
    backend: Backend,
    settings: Mapping[str, Mapping[str, int]] | None = None,
) -> dict[str, BatchedEncoder]:
    """Load each modality's encoder in float32. Equal `directories` share one graph."""
    load_once, settings = cache(backend.load), settings or {}
    return {
        name: BatchedEncoder(name, EncoderSpec(path, settings.get(name, {})), load_once(path))
        for name, path in directories.items()
    }


def create_preprocessor(encoders: Mapping[str, BatchedEncoder]) -> Preprocessor:
    return Preprocessor({name: encoder.spec for name, encoder in encoders.items()})


def get_token_layout(encoders: Mapping[str, BatchedEncoder]) -> GraphConfig:
    """Return the part of a fusion network's config that describes its inputs."""
    return {
        "sections": {name: encoder.pooler.section_sizes for name, encoder in encoders.items()},
        "grids": {name: encoder.pooler.grid_size for name, encoder in encoders.items()},
    }
