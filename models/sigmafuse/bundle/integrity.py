"""Checks a bundle's files and metadata for corruption, including those that are not loaded."""

import json
from collections.abc import Iterator
from pathlib import Path

import onnx
from safetensors import safe_open

from sigmafuse.bundle.calibration import Calibration
from sigmafuse.bundle.graph_files import CONFIG_FILE, ONNX_FILE, WEIGHTS_FILE
from sigmafuse.bundle.metadata import BundleMetadata
from sigmafuse.bundle.reader import Bundle
from sigmafuse.core.errors import BundleError
from sigmafuse.core.formatting import get_first_line
from sigmafuse.core.subsets import enumerate_subsets


def check_integrity(bundle: Bundle) -> None:
    """Raise `BundleError` for a missing or truncated file, or for inconsistent metadata.

    A server loads one precision on one back end, but `calibrate` and a fallback to float32 need
    the other files. Their headers and sizes are checked; their weights are not read.
    """
    metadata = bundle.metadata
    if problem := next(_find_metadata_problems(metadata), None):
        raise BundleError(f"the metadata of {bundle.directory} is damaged: {problem}")
    int8_graphs = set(metadata.int8.graphs.values()) if metadata.int8 else set()
    for name in dict.fromkeys(metadata.graph_names):
        checks = {ONNX_FILE: _check_onnx_file}
        if name not in int8_graphs:
            checks |= {WEIGHTS_FILE: _check_weights_file, CONFIG_FILE: _check_json_file}
        for file_name, check_file in checks.items():
            try:
                check_file(path := bundle.get_graph_path(name) / file_name)
            except Exception as error:  # each library has its own exception types
                reason = get_first_line(error)
                raise BundleError(f"cannot load {path}: {reason}") from error


def _check_onnx_file(path: Path) -> None:
    model = onnx.load(path, load_external_data=False)
    # The operator sets are serialized after the graph, so a truncated file has none.
    if not (model.opset_import and model.graph.output):
        raise ValueError("the graph is empty or truncated")
    required_sizes: dict[str, int] = {}
    for tensor in model.graph.initializer:
        if entries := {entry.key: entry.value for entry in tensor.external_data}:
            end = int(entries.get("offset", 0)) + int(entries.get("length", 0))
            location = entries["location"]
            required_sizes[location] = max(end, required_sizes.get(location, 0))
    for location, required_size in required_sizes.items():
        if (size := path.with_name(location).stat().st_size) < required_size:
            raise ValueError(f"{location} has {size:,} of {required_size:,} bytes")


def _check_weights_file(path: Path) -> None:
    with safe_open(path, "numpy"):  # compares the header with the size of the file
        pass


def _check_json_file(path: Path) -> None:
    json.loads(path.read_bytes())


def _find_metadata_problems(metadata: BundleMetadata) -> Iterator[str]:
    if len(set(metadata.labels)) < len(metadata.labels):
        yield "`labels` has a duplicate"
    if not metadata.references:
        yield "`references` is empty"
    for name, entry in metadata.modalities.items():
        if not entry.sigma_scale.low < entry.sigma_scale.high:
            yield f"the `sigma_scale` of {name} is empty"
    for precision in ("float32", "int8"):
        yield from _find_calibration_problems(metadata.get_calibration(precision), metadata)


def _find_calibration_problems(calibration: Calibration, metadata: BundleMetadata) -> Iterator[str]:
    label_count = len(metadata.labels)
    thresholds = (subset.thresholds for subset in calibration.subsets.values())
    for values in (calibration.base_rates, *thresholds):
        if values is not None and len(values) != label_count:
            yield f"`labels` has {label_count} entries, but the calibration has {len(values)}"
    subset_keys = enumerate_subsets(list(metadata.modalities))
    for key, subset in calibration.subsets.items():
        if key not in subset_keys:
            yield f"the calibration has the subset {key}, which `modalities` does not allow"
        sets = subset.sets
        if sets.step < 1 or len(sets.floors) * sets.step < sets.rows:
            yield f"the prediction-set quantiles of {key} are incomplete"
