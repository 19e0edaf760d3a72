"""Evaluates a bundle and writes its metrics and report, for `sigmaserve evaluate`."""

from contextlib import closing
from pathlib import Path

from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.reader import Bundle
from sigmafuse.core.devices import PrecisionChoice
from sigmafuse.core.results import ModelIdentity
from sigmafuse.core.storage import check_writable, write_atomically
from sigmafuse.data.dataset import Dataset
from sigmafuse.evaluation.corruption import measure_corruption_curves
from sigmafuse.evaluation.metrics import Metrics
from sigmafuse.evaluation.missing import measure_missing_curves
from sigmafuse.evaluation.mistakes import find_worst_mistakes
from sigmafuse.evaluation.report import render_report
from sigmafuse.evaluation.subsets import measure_subset
from sigmafuse.inference.loading import load_predictor
from sigmafuse.inference.options import ModelOptions
from sigmafuse.inference.predictor import Predictor
from sigmafuse.training.cached_model import CachedModel
from sigmafuse.training.feature_store import FeatureStore
from sigmafuse.training.held_out import load_held_out, resolve_label_set
from sigmafuse.training.options import EVALUATED_CORRUPTED_ROWS, HeldOutOptions
from sigmafuse.uncertainty.predictions import Predictions

METRICS_FILE, REPORT_FILE = "metrics.json", "report.html"


def evaluate(
    bundle: Bundle,
    manifest_path: Path,
    output_directory: Path,
    options: HeldOutOptions | None = None,
    corrupted_rows: int = EVALUATED_CORRUPTED_ROWS,
    precision: PrecisionChoice = "auto",
) -> Metrics:
    options = options or HeldOutOptions()
    check_writable(output_directory)
    backend = open_backend(options.backend, options.device)
    dataset = load_held_out(manifest_path, bundle.metadata, "test", options)
    model_options = ModelOptions(precision=precision, limits=options.manifest.limits)
    with (
        closing(load_predictor(bundle, model_options, backend=backend)) as predictor,
        closing(FeatureStore(options.cache_gb)) as store,
    ):
        metrics = _measure_metrics(predictor, store, dataset, corrupted_rows)
    files = {METRICS_FILE: metrics.model_dump_json(indent=1), REPORT_FILE: render_report(metrics)}
    for file_name, text in files.items():
        with write_atomically(output_directory / file_name) as temporary_path:
            temporary_path.write_text(text, "utf-8")
    return metrics


def _measure_metrics(
    predictor: Predictor, store: FeatureStore, dataset: Dataset, corrupted_rows: int
) -> Metrics:
    label_set = resolve_label_set(dataset, predictor.metadata, predictor.label_source)
    model = CachedModel.from_predictor(predictor, store, label_set)
    rows, calibration = dataset.splits["test"], predictor.calibration
    targets = dataset.build_targets(rows)
    predictions = Predictions(model.predict_rows(rows, "test"), calibration, dataset.task)
    metrics = Metrics(
        model=ModelIdentity(
            name=predictor.metadata.name, version=predictor.version, task=dataset.task
        ),
        backend=predictor.backend.name,
        device=predictor.backend.device,
        precision=dict(predictor.precision),
        rows=len(rows),
        error_rate=calibration.error_rate,
        score="macro-F1" if dataset.task == "multi-label" else "accuracy",
        subsets={
            subset: measure_subset(subset, subset_predictions, subset_targets, dataset.labels)
            for subset, subset_predictions, subset_targets in predictions.split_by_subset(targets)
        },
        missing=measure_missing_curves(predictions, targets),
        damage=list(measure_corruption_curves(model, calibration, dataset, corrupted_rows)),
        mistakes=find_worst_mistakes(predictor, label_set, rows, predictions, targets),
    )
    model.cache.log_partially_read_rows()
    return metrics
