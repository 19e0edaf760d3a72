"""The files of one exported network. Its directory is named by a hash of its sources."""

import json
from pathlib import Path
from typing import Any

from sigmafuse.core.storage import get_cache_directory

GRAPHS_DIRECTORY = "graphs"  # the parent of graph directories, in a bundle and in the cache
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "weights.safetensors"
ONNX_FILE = "graph.onnx"
TOKENIZER_FILE = "tokenizer.json"
LABEL_INPUTS_FILE = "labels.safetensors"  # beside a zero-shot fusion: its label embeddings
FUSION_KIND = "attention-fusion"  # the only kind of graph that reads last-layer tokens

GraphConfig = dict[str, Any]


def get_cached_graph_path(kind: str, key: str) -> Path:
    return get_cache_directory() / GRAPHS_DIRECTORY / f"{kind}-{key}"


def read_graph_config(directory: Path) -> GraphConfig:
    config: GraphConfig = json.loads((directory / CONFIG_FILE).read_bytes())
    return config
