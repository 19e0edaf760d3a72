"""Fits one kernel ridge regression for each subset, with the rows streamed from disk.

Shapes: F folds, D design matrix columns, C labels.
"""

import copy
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import batched

import torch
from torch import Tensor
from torch.nn.functional import pad

from sigmafuse.core.progress import track_progress
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.nn.kernel_ridge import RBF_GAMMA, KernelRidge, compute_squared_distances
from sigmafuse.training.config import KernelRidgeConfig
from sigmafuse.training.targets import create_target_standardizer
from sigmafuse.training.training_data import TrainingData

_CHUNK_SIZE = 512


class _RidgeProblem:
    """The sufficient statistics of each fold, which determine any fit and its held-out error.

    The last fold holds the rows that are never held out.
    """

    def __init__(self, landmark_kernel: Tensor, label_count: int, fold_count: int) -> None:
        self._regularizer = torch.block_diag(landmark_kernel, torch.zeros(1, 1)).double()
        # The jitter keeps the system positive definite when landmarks coincide.
        self._regularizer.diagonal().add_(1e-3)
        size = len(self._regularizer)
        self._grams = torch.zeros(fold_count, size, size, dtype=torch.float64)
        self._moments = torch.zeros(fold_count, size, label_count, dtype=torch.float64)

    def add_rows(self, design: Tensor, targets: Tensor, folds: Tensor) -> None:
        for fold in range(len(self._grams)):
            fold_design = design[folds == fold].double()
            self._grams[fold].addmm_(fold_design.T, fold_design)
            self._moments[fold].addmm_(fold_design.T, targets[folds == fold].double())

    def select_penalty(self, penalties: Sequence[float]) -> tuple[float, float]:
        """Try `penalties` until the held-out error rises. Return the best error and its penalty."""
        best_penalty, best_error = penalties[0], self._compute_held_out_error(penalties[0])
        for penalty in penalties[1:]:
            if (error := self._compute_held_out_error(penalty)) >= best_error:
                break
            best_penalty, best_error = penalty, error
        return best_error, best_penalty

    def solve(self, penalty: float, held_out_fold: int | None = None) -> Tensor:
        """Return the weights [D, C]."""
        gram, moment = self._grams.sum(0) + penalty * self._regularizer, self._moments.sum(0)
        if held_out_fold is not None:
            gram -= self._grams[held_out_fold]
            moment -= self._moments[held_out_fold]
        return torch.cholesky_solve(moment, torch.linalg.cholesky(gram))

    def _compute_held_out_error(self, penalty: float) -> float:
        """Return the squared cross-validation error, up to an additive constant."""
        error = 0.0
        for fold in range(len(self._grams) - 1):
            weights = self.solve(penalty, fold)
            error += float(
                (weights * (self._grams[fold] @ weights - 2 * self._moments[fold])).sum()
            )
        return error


def fit_kernel_ridge(
    ridge: KernelRidge, data: TrainingData, config: KernelRidgeConfig
) -> KernelRidge:
    """Fit the weights of `ridge` on all rows, and return a copy that no validation row fitted.

    The mixture needs that copy, because the scores of a regression's own rows are almost perfect.
    """
    held_out_ridge = copy.deepcopy(ridge)
    held_out_count = (
        1 if len(data.validation_indices) >= config.min_held_out_rows else config.fold_count
    )
    subsets = list(enumerate_subsets(list(data.source.stores)).values())
    for index, members in enumerate(track_progress(subsets, "Fitting the kernel ridge", "subset")):
        # The default kernel of many modalities may be too wide for their interactions.
        gammas = [RBF_GAMMA / len(members), *([RBF_GAMMA] if len(members) > 2 else [])]
        problems = (_build_problem(ridge, members, gamma, data, held_out_count) for gamma in gammas)
        (_, penalty), gamma, problem = min(
            (problem.select_penalty(config.penalties), gamma, problem)
            for gamma, problem in zip(gammas, problems, strict=True)
        )
        for target, held_out_fold in ((ridge, None), (held_out_ridge, 0)):
            solution = problem.solve(penalty, held_out_fold)
            target.weights[index], target.intercept[index] = solution[:-1], solution[-1]
            target.gammas[index] = gamma * target.gammas[index].sign()
    return held_out_ridge


def _build_problem(
    ridge: KernelRidge,
    members: Sequence[str],
    gamma: float,
    data: TrainingData,
    held_out_count: int,
) -> _RidgeProblem:
    stores, targets = data.source.stores, data.source.targets
    standardize_targets = create_target_standardizer(targets)
    landmarks = {name: ridge.get_landmarks(name) for name in members}

    def compute_kernel(distances: Iterable[Tensor]) -> Tensor:
        return torch.exp(-gamma * reduce(torch.add, distances))

    kernel = compute_kernel(
        compute_squared_distances(part.points, part.points) for part in landmarks.values()
    )
    problem = _RidgeProblem(kernel, targets.shape[1], held_out_count + 1)
    complete_rows = set.intersection(*(set(stores[name].entries_by_row) for name in members))
    for rows in map(list, batched(sorted(complete_rows), _CHUNK_SIZE)):
        kernel = compute_kernel(
            part(stores[name].read_clean_pooled(rows)) for name, part in landmarks.items()
        )
        problem.add_rows(
            pad(kernel, (0, 1), value=1),
            standardize_targets(targets[rows]),
            data.folds[rows].clamp_max(held_out_count),
        )
    return problem
