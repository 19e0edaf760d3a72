"""Fits the distance metric and the landmarks of the kernel ridge regression."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from sigmafuse.nn.kernel_ridge import RBF_GAMMA, KernelRidge, Standardizer
from sigmafuse.training.config import LandmarkConfig
from sigmafuse.training.targets import create_target_standardizer
from sigmafuse.training.training_data import TrainingData


def compute_landmark_count(data: TrainingData, config: LandmarkConfig) -> int:
    total_width = sum(map(sum, data.token_layout["sections"].values()))
    return min(len(data.train_indices), config.max_count, config.max_elements // total_width)


def fit_landmarks(ridge: KernelRidge, data: TrainingData, config: LandmarkConfig) -> None:
    """Derive each landmark from a training row. Its part for a missing modality stays 0."""
    landmark_rows = torch.randperm(len(data.train_indices))[: ridge.weights.shape[1]].tolist()
    for name, store in data.source.stores.items():
        landmarks = ridge.get_landmarks(name)
        landmarks.points.zero_()
        _fit_standardizer(landmarks.standardizer, name, data, config)
        indices = [index for index, row in enumerate(landmark_rows) if row in store.entries_by_row]
        if not indices:
            continue
        points = landmarks.standardizer(
            store.read_clean_pooled([landmark_rows[i] for i in indices])
        )
        # Each landmark is a mean of neighbors, so that a bundle contains no single row's embedding.
        neighbor_count = min(config.rows_per_landmark, len(points))
        neighbors = torch.cdist(points, points).topk(neighbor_count, largest=False)[1]
        landmarks.points[indices] = points[neighbors].mean(1)


def _fit_standardizer(
    standardizer: Standardizer, name: str, data: TrainingData, config: LandmarkConfig
) -> None:
    store, targets = data.source.stores[name], data.source.targets
    rows = store.sample_rows(range(len(data.rows)), config.max_selection_rows)
    pooled, section_sizes = (
        store.read_clean_pooled(rows.tolist()),
        data.token_layout["sections"][name],
    )
    standardizer.center.copy_(pooled.mean(0))
    sections = (pooled - standardizer.center).split(section_sizes, 1)
    variances = torch.stack([section.square().sum(1).mean() for section in sections])
    scales = variances.clamp_min(1e-4).rsqrt()
    weights = _select_section_weights(
        [section * scale for section, scale in zip(sections, scales, strict=True)],
        create_target_standardizer(targets)(targets[rows]),
        data.folds[rows],
        config,
    )
    standardizer.scale.copy_(
        (scales * weights.sqrt()).repeat_interleave(torch.tensor(section_sizes))
    )


def _select_section_weights(
    sections: Sequence[Tensor], targets: Tensor, folds: Tensor, config: LandmarkConfig
) -> Tensor:
    """Select each section's weight in the distance by cross-validation.

    The best weights depend on the task: appearance is noise in lip reading, and motion is noise in
    scene classification.
    """
    distances = torch.stack([torch.cdist(section, section).square() for section in sections], -1)

    def compute_error(weights: Tensor) -> float:
        kernel = torch.exp(-RBF_GAMMA * distances @ weights).double() + 1
        return min(
            _compute_held_out_error(kernel, penalty, targets, folds) for penalty in config.penalties
        )

    equal_weights = torch.full([len(sections)], 1 / len(sections))
    best_weights = min(_generate_candidate_weights(len(sections)), key=compute_error)
    max_error = compute_error(equal_weights) * (1 - config.min_relative_gain)
    return best_weights if compute_error(best_weights) < max_error else equal_weights


def _generate_candidate_weights(section_count: int) -> Iterator[Tensor]:
    """Yield weights that favor one section or all the others, for a narrow and a wide kernel."""
    identity = torch.eye(section_count)
    for indicator in torch.cat([identity, 1 - identity]).unique(dim=0):
        weights = (indicator + 0.03) / (indicator + 0.03).sum()
        yield from (weights, 0.3 * weights)


def _compute_held_out_error(
    kernel: Tensor, penalty: float, targets: Tensor, folds: Tensor
) -> float:
    """Return the squared error of kernel ridge regression over all folds, from one inverse."""
    inverse = torch.linalg.inv(kernel + penalty * torch.eye(len(kernel)))
    dual = inverse @ targets.double()
    return sum(
        float(torch.linalg.solve(inverse[in_fold][:, in_fold], dual[in_fold]).square().sum())
        for in_fold in (folds == fold for fold in folds.unique())
    )
