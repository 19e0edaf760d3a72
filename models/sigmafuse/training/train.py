"""Runs the stages of `sigmaserve train` in order, from manifests to a written bundle."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.calibration import Calibration
from sigmafuse.bundle.metadata import BundleMetadata
from sigmafuse.bundle.writer import BundleWriter, open_bundle_writer
from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.storage import get_cache_directory
from sigmafuse.data.dataset import Dataset, load_dataset
from sigmafuse.data.used_rows import encode_fingerprints
from sigmafuse.export.graph_export import export_content_addressed
from sigmafuse.training.assembly import assemble_metadata
from sigmafuse.training.cached_model import CachedModel
from sigmafuse.training.calibration import add_calibration
from sigmafuse.training.components import describe_components
from sigmafuse.training.encoder_set import open_encoder_set
from sigmafuse.training.encoders import export_encoders, get_encoder_source
from sigmafuse.training.feature_store import FeatureStore
from sigmafuse.training.finetune import finetune_encoders
from sigmafuse.training.fit_landmarks import fit_landmarks
from sigmafuse.training.fit_network import complete_fusion, create_fusion, train_attention
from sigmafuse.training.fit_token_head import compute_sigma_scale
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.sigma_heads import create_sigma_heads
from sigmafuse.training.training_data import prepare_training_data
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.scores import SubsetScores, score_subset

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingReport:
    metadata: BundleMetadata
    calibration: Calibration  # for the precision in which this machine serves
    scores: Mapping[str, SubsetScores]  # on the test rows, for the subsets that they have
    encoded: int  # the number of inputs that were not in the cache


def train(
    manifests: Path | Sequence[Path], output_directory: Path, options: TrainingOptions | None = None
) -> TrainingReport:
    with open_bundle_writer(output_directory) as writer:
        return _train_bundle(manifests, output_directory, options or TrainingOptions(), writer)


def _train_bundle(
    manifests: Path | Sequence[Path],
    output_directory: Path,
    options: TrainingOptions,
    writer: BundleWriter,
) -> TrainingReport:
    deadline = time.monotonic() + options.get_time_limit()
    error_rate = writer.resolve_error_rate(options.error_rate)
    backend = open_backend(options.backend, options.device)
    dataset = load_dataset(manifests, options.manifest, task=options.task, seed=options.seed)
    split_sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in dataset.splits.items())
    logger.info("%d labels (%s); rows: %s", len(dataset.labels), dataset.task, split_sizes)
    sources = {name: get_encoder_source(name, options) for name in dataset.modalities}
    directories = export_encoders(sources)
    with (
        closing(FeatureStore(options.cache_gb)) as store,
        TemporaryDirectory(dir=get_cache_directory()) as export_directory,
        ExitStack() as stack,
    ):
        torch.manual_seed(options.seed)
        torch.set_num_threads(get_core_count())
        device = torch.device(backend.device if torch.cuda.is_available() else "cpu")
        export = partial(export_content_addressed, parent=Path(export_directory))
        open_encoders = partial(
            open_encoder_set, dataset=dataset, store=store, backend=backend, options=options
        )
        encoders = stack.enter_context(open_encoders(directories))
        heads = create_sigma_heads(dataset, encoders.cache, options)
        data = stack.enter_context(prepare_training_data(dataset, encoders.cache, heads, options))
        fusion = create_fusion(data, options.method, options.hyperparameters)
        train_attention(fusion, data, options.hyperparameters, device)

        tuned = finetune_encoders(fusion.attention, data, encoders.cache, options, device, deadline)
        if tuned:
            stack.close()
            for name, encoder in tuned.items():
                files = [directories[name] / file for file in encoder.auxiliary_files]
                directories[name] = export(encoder, extra_files=files)
            encoders = stack.enter_context(open_encoders(directories))
            data = stack.enter_context(
                prepare_training_data(dataset, encoders.cache, heads, options)
            )
            fit_landmarks(fusion.ridge, data, options.hyperparameters.landmarks)

        held_out = complete_fusion(fusion, data, options.hyperparameters)
        logger.info("Exporting the fusion graph")
        fusion_path = export(fusion)
        metadata = assemble_metadata(
            name=options.name or output_directory.resolve().name,
            task=dataset.task,
            labels=dataset.labels,
            sources=sources,
            encoders=encoders.cache.encoders,
            sigma_scales={
                name: compute_sigma_scale(sigmas) for name, sigmas in held_out.token_sigmas.items()
            },
            fusion_path=fusion_path,
            int8_paths=encoders.int8_paths,
            float16_failures=encoders.float16_failures,
            finetuned=list(tuned),
            components=describe_components(fusion, held_out, data.source),
            rows={split: encode_fingerprints(rows) for split, rows in dataset.splits.items()},
        )
        # Calibration and the test scores go through the graphs that will be served.
        create_model = partial(
            CachedModel, fusion=backend.load_fusion(fusion_path), label_inputs={}
        )
        models = create_model(encoders.float32_cache), create_model(encoders.int8_cache)
        metadata = add_calibration(metadata, dataset, *models, error_rate)
        calibration = metadata.get_calibration(encoders.precision)
        scores = _score_test_rows(dataset, create_model(encoders.cache), calibration)
        logger.info("Writing the bundle")
        writer.write(metadata, [fusion_path, *directories.values(), *encoders.int8_paths.values()])
        encoders.cache.log_partially_read_rows()
        return TrainingReport(metadata, calibration, scores, store.write_count)


def _score_test_rows(
    dataset: Dataset, model: CachedModel, calibration: Calibration
) -> dict[str, SubsetScores]:
    if not (rows := dataset.splits["test"]):
        return {}
    predictions = Predictions(model.predict_rows(rows, "test"), calibration, dataset.task)
    return {
        subset: score_subset(
            subset_predictions.get_probabilities(subset),
            subset_predictions.get_label_mask(subset),
            targets,
            dataset.task,
        )
        for subset, subset_predictions, targets in predictions.split_by_subset(
            dataset.build_targets(rows)
        )
    }
