"""Loads a bundle's graphs on a back end, in one precision."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from sigmafuse.backends.base import Backend, Graph
from sigmafuse.bundle.metadata import LABEL_ROLE
from sigmafuse.bundle.reader import Bundle
from sigmafuse.core.devices import Precision
from sigmafuse.engine.encoder import BatchedEncoder
from sigmafuse.engine.engine import Engine
from sigmafuse.engine.label_embedder import LabelEmbedder
from sigmafuse.engine.observer import NULL_OBSERVER, EngineObserver
from sigmafuse.engine.sharing import ResourcePool
from sigmafuse.engine.speech import SpeechEncoder
from sigmafuse.engine.text_embedder import TextEmbedder
from sigmafuse.engine.transcriber import Transcriber
from sigmafuse.modalities.base import EncoderSpec, Processor


class LoadedGraphs(NamedTuple):
    engine: Engine
    label_embedder: LabelEmbedder | None  # only for a model that takes labels from the request


def get_encoder_specs(bundle: Bundle) -> dict[str, EncoderSpec]:
    return {
        name: EncoderSpec(bundle.get_graph_path(entry.graph), entry.settings)
        for name, entry in bundle.metadata.modalities.items()
    }


def load_graphs(
    bundle: Bundle,
    backend: Backend,
    precision: Precision,
    text_processor: Processor[str] | None,
    pool: ResourcePool,
    observer: EngineObserver = NULL_OBSERVER,
) -> LoadedGraphs:
    """In int8, an encoder without a quantized graph runs in float32.

    A zero-shot model tokenizes transcripts and labels with `text_processor`. It is passed in
    because a second copy of the tokenizer would take hundreds of megabytes.
    """
    metadata, specs = bundle.metadata, get_encoder_specs(bundle)
    int8_graphs = metadata.int8.graphs if metadata.int8 else {}

    def load_once(directory: Path, precision: Precision) -> Graph:
        key = (backend.name, backend.device, precision)
        return pool.get_or_load(key, directory, partial(backend.load, directory, precision))

    def load_graph(role: str, directory: Path) -> Graph:
        if precision == "float16" and role in metadata.float16_failures:
            return load_once(directory, "float32")
        if precision != "int8":
            return load_once(directory, precision)
        if role in int8_graphs:
            return load_once(bundle.get_graph_path(int8_graphs[role]), "int8")
        return load_once(directory, "float32")

    encoders = {
        name: BatchedEncoder(name, spec, load_graph(name, spec.directory), observer)
        for name, spec in specs.items()
    }
    label_embedder = None
    if text_processor:
        text_embedder = TextEmbedder(text_processor, encoders["text"])
        if metadata.speech_graph:
            audio_graph = encoders["audio"].graph
            decoder_path = bundle.get_graph_path(metadata.speech_graph)
            transcriber = Transcriber(decoder_path, audio_graph, backend)
            encoders["audio"] = SpeechEncoder(
                specs["audio"], audio_graph, transcriber, text_embedder, observer
            )
        if metadata.label_graph:
            label_path = bundle.get_graph_path(metadata.label_graph)
            label_graph = load_graph(LABEL_ROLE, label_path)
            label_embedder = LabelEmbedder(label_path, label_graph, text_embedder)
    for encoder in encoders.values():
        encoder.warm_up()
    fusion = backend.load_fusion(bundle.get_graph_path(metadata.fusion_graph))
    return LoadedGraphs(Engine(encoders, fusion, observer), label_embedder)
