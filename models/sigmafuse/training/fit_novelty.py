"""Fits each modality's novelty detector, without labels."""

import torch

from sigmafuse.nn.fusion import Fusion
from sigmafuse.nn.novelty import NoveltyDetector
from sigmafuse.training.config import NoveltyConfig
from sigmafuse.training.fit_pca import compute_principal_axes
from sigmafuse.training.training_data import TrainingData


def fit_novelty(fusion: Fusion, data: TrainingData, config: NoveltyConfig) -> None:
    """The subspace comes from training rows, and the standardization from validation rows."""
    for name, store in data.source.stores.items():
        detector, landmarks = fusion.novelty[name], fusion.ridge.get_landmarks(name)
        assert isinstance(detector, NoveltyDetector)
        training_rows, validation_rows = (
            store.sample_rows(indices, config.max_rows).tolist()
            for indices in (data.train_indices, data.validation_indices)
        )
        if rank := min(detector.subspace.shape[1], len(training_rows) // config.rows_per_axis):
            centered = store.read_clean_pooled(training_rows) - landmarks.standardizer.center
            _, axes = compute_principal_axes(centered, rank)
            detector.subspace[:, : axes.shape[1]] = axes
        if len(validation_rows) > 1:
            measures = detector.compute_measures(
                store.read_clean_pooled(validation_rows), landmarks
            )
            stds = measures.std(0).clamp_min(config.min_std)
            margins = torch.tensor([0, config.residual_margin]) * stds
            detector.offsets.copy_(measures.median(0).values + margins)
            detector.scales.copy_(1 / stds)
