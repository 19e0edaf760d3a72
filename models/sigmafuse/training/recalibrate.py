"""Runs the stages of `sigmaserve calibrate`, which recalibrates an existing bundle."""

import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.numpy import save

from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.calibration import Calibration
from sigmafuse.bundle.graph_files import LABEL_INPUTS_FILE
from sigmafuse.bundle.metadata import LABEL_ROLE, BundleMetadata
from sigmafuse.bundle.reader import Bundle
from sigmafuse.bundle.writer import BundleWriter, open_bundle_writer
from sigmafuse.core.errors import BundleError, ManifestError
from sigmafuse.core.limits import Limits
from sigmafuse.core.storage import compute_digest, get_cache_directory
from sigmafuse.data.used_rows import encode_fingerprints
from sigmafuse.inference.labels import LabelSet
from sigmafuse.inference.loading import PredictorLoader, load_predictor
from sigmafuse.inference.options import ModelOptions
from sigmafuse.inference.predictor import Predictor
from sigmafuse.training.cached_model import CachedModel
from sigmafuse.training.calibration import add_calibration
from sigmafuse.training.feature_store import FeatureStore
from sigmafuse.training.held_out import load_held_out, resolve_label_set
from sigmafuse.training.options import HeldOutOptions
from sigmafuse.uncertainty.fit_calibration import MIN_CALIBRATION_ROWS


def calibrate(
    bundle: Bundle,
    manifest: Path,
    output_directory: Path | None = None,
    options: HeldOutOptions | None = None,
    error_rate: float | None = None,
) -> Calibration:
    """Update `bundle` in place, or write a calibrated copy to `output_directory`.

    Return the calibration for the precision in which this machine serves.
    """
    if bundle.metadata.label_graph and not output_directory:
        raise BundleError(
            "calibrating the built-in model creates a new bundle, so --out is required"
        )
    with open_bundle_writer(output_directory or bundle.directory) as writer:
        if not output_directory or output_directory.samefile(bundle.directory):
            writer.check_replaces(bundle.metadata)
        error_rate = writer.resolve_error_rate(error_rate, bundle.metadata.calibration.error_rate)
        return _calibrate_bundle(
            bundle, manifest, output_directory, options or HeldOutOptions(), error_rate, writer
        )


def _calibrate_bundle(
    bundle: Bundle,
    manifest: Path,
    output_directory: Path | None,
    options: HeldOutOptions,
    error_rate: float,
    writer: BundleWriter,
) -> Calibration:
    metadata, limits = bundle.metadata, options.manifest.limits
    backend = open_backend(options.backend, options.device)
    dataset = load_held_out(manifest, metadata, "calibration", options)
    if len(rows := dataset.splits["calibration"]) < MIN_CALIBRATION_ROWS:
        raise ManifestError(
            f"calibration requires at least {MIN_CALIBRATION_ROWS} rows, but {manifest} has "
            f"{len(rows)} usable rows"
        )

    with ExitStack() as stack:
        float32_options = ModelOptions(precision="float32", limits=limits)
        predictor = load_predictor(bundle, float32_options, backend=backend)
        stack.callback(predictor.close)
        label_set = resolve_label_set(dataset, metadata, predictor.label_source)
        store = stack.enter_context(closing(FeatureStore(options.cache_gb)))
        float32_model = int8_model = CachedModel.from_predictor(predictor, store, label_set)
        if metadata.int8:
            int8_predictor = stack.enter_context(closing(_load_int8_predictor(bundle, limits)))
            int8_model = CachedModel.from_predictor(int8_predictor, store, label_set)
        metadata = add_calibration(metadata, dataset, float32_model, int8_model, error_rate)
        float32_model.cache.log_partially_read_rows()
    lost_subsets = bundle.metadata.calibration.subsets.keys() - metadata.calibration.subsets
    if lost_subsets and not output_directory:
        raise ManifestError(
            f"{manifest} has too few rows for the subsets {', '.join(sorted(lost_subsets))}, whose "
            "calibration would be lost. Add rows, or write a copy with --out"
        )
    used_rows = metadata.rows | {"calibration": encode_fingerprints(rows)}
    metadata = metadata.model_copy(update={"rows": used_rows})

    if output_directory:
        _write_copy(metadata, bundle, label_set, output_directory, writer)
    else:
        writer.write(metadata)
    return metadata.get_calibration(backend.reduced_precision or "float32")


def _load_int8_predictor(bundle: Bundle, limits: Limits) -> Predictor:
    """Reject graphs that fail the self-test, whose error would be stored as the expected error."""
    loader = PredictorLoader(bundle, open_backend("onnx", "cpu"), ModelOptions(limits=limits))
    if not (predictor := loader.load_reduced_precision()):
        raise BundleError(
            f"the int8 graphs of {bundle.directory} are damaged, or cannot run on this CPU; "
            "restore the bundle, or train it again here"
        )
    return predictor


def _write_copy(
    metadata: BundleMetadata,
    bundle: Bundle,
    label_set: LabelSet,
    output_directory: Path,
    writer: BundleWriter,
) -> None:
    with TemporaryDirectory(dir=get_cache_directory()) as temporary_directory:
        fusion_path = bundle.get_graph_path(metadata.fusion_graph)
        if metadata.label_graph:
            fusion_path = _copy_fusion_with_labels(
                fusion_path, label_set, Path(temporary_directory)
            )
            metadata = _freeze_labels(metadata, label_set, fusion_path.name)
            metadata = metadata.model_copy(update={"name": output_directory.resolve().name})
        other_paths = [
            bundle.get_graph_path(name) for name in metadata.graph_names if name != fusion_path.name
        ]
        writer.write(metadata, [fusion_path, *other_paths])


def _copy_fusion_with_labels(fusion_path: Path, label_set: LabelSet, parent: Path) -> Path:
    """Return a copy in `parent` that holds the label embeddings, and so needs no label encoder."""
    label_inputs = save(label_set.fusion_inputs)
    kind = fusion_path.name.rpartition("-")[0]
    directory = parent / f"{kind}-{compute_digest(fusion_path.name, label_inputs)}"
    shutil.copytree(fusion_path, directory)
    (directory / LABEL_INPUTS_FILE).write_bytes(label_inputs)
    return directory


def _freeze_labels(
    metadata: BundleMetadata, label_set: LabelSet, fusion_graph: str
) -> BundleMetadata:
    """Return a copy of `metadata` that has the labels of `label_set` and no label encoder."""
    if int8 := metadata.int8:
        graphs = {role: name for role, name in int8.graphs.items() if role != LABEL_ROLE}
        int8 = int8.model_copy(update={"graphs": graphs})
    return metadata.model_copy(
        update={
            "labels": list(label_set.labels),
            "task": label_set.task,
            "fusion_graph": fusion_graph,
            "label_graph": None,
            "int8": int8,
        }
    )
