"""Builds the built-in bundle in the cache, from the pretrained encoders and the shipped weights.

`open_builtin_bundle` runs this module as a subprocess, and relays its log from standard output.
"""

import json
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import safe_open
from safetensors.numpy import save_file
from safetensors.torch import load_file

from sigmafuse.backends.selection import open_backend
from sigmafuse.builtin.resolve import EVERYDAY_LABELS, get_builtin_metadata_path
from sigmafuse.bundle.graph_files import GRAPHS_DIRECTORY, LABEL_INPUTS_FILE
from sigmafuse.bundle.metadata import LABEL_ROLE
from sigmafuse.bundle.reader import Bundle
from sigmafuse.bundle.writer import write_metadata
from sigmafuse.core.arrays import Arrays, collate
from sigmafuse.core.errors import TRACEBACK_VARIABLE, describe_error
from sigmafuse.core.progress import track_progress
from sigmafuse.core.storage import get_cache_directory
from sigmafuse.engine.label_embedder import LABEL_BATCH_SIZE, LabelEmbedder
from sigmafuse.engine.text_embedder import TextEmbedder
from sigmafuse.export.graph_export import export_content_addressed
from sigmafuse.export.pretrained import export_encoder
from sigmafuse.export.quantization import quantize_encoder
from sigmafuse.inference.loading import PredictorLoader
from sigmafuse.inference.options import BUILT_IN, ModelOptions
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.nn.encoders.label import LabelEncoder
from sigmafuse.nn.encoders.speech_decoder import SpeechDecoder
from sigmafuse.nn.zero_shot import ZeroShotFusion
from sigmafuse.training.assembly import add_references, assemble_metadata
from sigmafuse.training.encoders import (
    create_preprocessor,
    export_encoders,
    get_token_layout,
    load_encoders,
)
from sigmafuse.training.shipped_weights import LEARNED_WEIGHTS

logger = logging.getLogger("sigmafuse.builtin.build")

# Without training to adapt it, the encoder recognizes objects much worse in smaller frames.
_ENCODER_SETTINGS = {"video": {"frame_size": 224}}


class PretrainedParts:
    """The built-in model's exported encoders, loaded on the CPU in float32."""

    def __init__(self) -> None:
        self.backend = open_backend(device="cpu")
        self.sources = {name: modality.default_encoder for name, modality in MODALITIES.items()}
        self.encoders = load_encoders(
            export_encoders(self.sources), self.backend, _ENCODER_SETTINGS
        )
        self.preprocessor = create_preprocessor(self.encoders)
        self.label_graph_path = export_encoder(LabelEncoder, self.sources["image"])
        self.everyday_labels = EVERYDAY_LABELS.read_text("utf-8").splitlines()

    def create_fusion(self) -> ZeroShotFusion:
        return ZeroShotFusion(get_token_layout(self.encoders))

    def embed_labels(self, labels: Sequence[str]) -> Arrays:
        text_embedder = TextEmbedder(self.preprocessor.processors["text"], self.encoders["text"])
        graph = self.backend.load(self.label_graph_path)
        embedder = LabelEmbedder(self.label_graph_path, graph, text_embedder)
        batches = list(batched(labels, LABEL_BATCH_SIZE, strict=False))
        progress = track_progress(batches, "Embedding labels", unit="batch")
        return collate([row for batch in progress for row in embedder.embed(batch)])


def build_builtin_bundle() -> None:
    parts = PretrainedParts()
    with safe_open(LEARNED_WEIGHTS, "numpy") as weights:
        sigma_scales = json.loads(weights.metadata()["sigma_scales"])
    metadata = assemble_metadata(
        name=BUILT_IN,
        task="single-label",
        labels=parts.everyday_labels,
        sources=parts.sources,
        encoders=parts.encoders,
        sigma_scales=sigma_scales,
        fusion_path=_export_fusion(parts),
        int8_paths=_quantize_encoders(parts),
        label_graph=parts.label_graph_path.name,
        speech_graph=export_encoder(SpeechDecoder, parts.sources["audio"]).name,
    )
    loader = PredictorLoader(Bundle(get_cache_directory(), metadata), parts.backend, ModelOptions())
    with (
        closing(loader.load_unchecked("float32")) as float32_predictor,
        closing(loader.load_unchecked("int8")) as int8_predictor,
    ):
        metadata = add_references(
            metadata, float32_predictor.create_self_test(), int8_predictor.create_self_test()
        )
    write_metadata(metadata, get_builtin_metadata_path())


def _export_fusion(parts: PretrainedParts) -> Path:
    fusion = parts.create_fusion()
    fusion.load_state_dict(load_file(LEARNED_WEIGHTS))
    with TemporaryDirectory() as temporary_directory:
        label_inputs_path = Path(temporary_directory) / LABEL_INPUTS_FILE
        save_file(parts.embed_labels(parts.everyday_labels), label_inputs_path)
        logger.info("Exporting the fusion graph")
        parent = get_cache_directory() / GRAPHS_DIRECTORY
        return export_content_addressed(fusion, parent, [label_inputs_path])


def _quantize_encoders(parts: PretrainedParts) -> dict[str, Path]:
    if parts.backend.reduced_precision != "int8":
        return {}
    paths = {
        name: encoder.spec.directory
        for name, encoder in parts.encoders.items()
        if MODALITIES[name].supports_int8
    }
    paths[LABEL_ROLE] = parts.label_graph_path
    return {role: quantize_encoder(path) for role, path in paths.items()}


def _run_as_subprocess() -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    library_logger = logging.getLogger("sigmafuse")
    library_logger.addHandler(handler)
    library_logger.setLevel(logging.INFO)
    try:
        with suppress(KeyboardInterrupt):  # the parent process receives the same signal
            build_builtin_bundle()
    except Exception as error:
        if os.getenv(TRACEBACK_VARIABLE):
            raise
        logger.error(describe_error(error))


if __name__ == "__main__":
    _run_as_subprocess()
