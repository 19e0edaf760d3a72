"""Fits the lexical model by ridge regression on a sparse matrix."""

import copy
from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from sigmafuse.core.arrays import Array
from sigmafuse.nn.lexical import LexicalModel
from sigmafuse.training.config import LexicalConfig
from sigmafuse.training.targets import create_target_standardizer
from sigmafuse.training.token_store import TokenStore
from sigmafuse.training.training_data import TrainingData

_CHUNK_SIZE = 512


def compute_bucket_count(label_count: int, config: LexicalConfig) -> int:
    """The count is odd, because a power of two would hash only the low bits of a pair."""
    return min(config.max_bucket_count, config.max_weight_count // label_count) | 1


def fit_lexical(model: LexicalModel, data: TrainingData, config: LexicalConfig) -> LexicalModel:
    """Fit `model` on all rows, and return a copy that no validation row fitted."""
    store, held_out_model = data.source.stores["text"], copy.deepcopy(model)
    targets = create_target_standardizer(data.source.targets)(data.source.targets).numpy()
    for target, indices in ((model, range(len(data.rows))), (held_out_model, data.train_indices)):
        if not (rows := [row for row in indices if row in store.entries_by_row]):
            continue
        document_counts = torch.from_numpy((_build_matrix(target, store, rows) != 0).sum(0))
        target.idf.copy_(1 + ((1 + len(rows)) / (1 + document_counts)).log())
        weights = _solve_ridge(_build_matrix(target, store, rows), targets[rows], config)
        target.weights.copy_(torch.from_numpy(weights))
    return held_out_model


def _build_matrix(model: LexicalModel, store: TokenStore, rows: Sequence[int]) -> sparse.csr_array:
    """Return the features [rows, buckets] of the clean `rows`."""
    blocks = []
    for chunk in batched(rows, _CHUNK_SIZE):
        entries = torch.tensor([store.entries_by_row[row][0] for row in chunk])
        buckets, values = map(np.asarray, model.compute_features(*store.read_token_ids(entries)))
        indices = values.nonzero()
        coordinates, shape = (indices[0], buckets[indices]), (len(chunk), len(model.idf))
        blocks.append(sparse.csr_array((values[indices], coordinates), shape))
    return sparse.vstack(blocks, "csr")


def _solve_ridge(matrix: sparse.csr_array, targets: Array, config: LexicalConfig) -> Array:
    """Solve the dual problem for all labels at once, by conjugate gradients."""

    def apply_gram(vector: Array) -> Array:
        dual = vector.reshape(targets.shape)
        return np.ravel(matrix @ (matrix.T @ dual) + config.penalty * dual)

    gram = LinearOperator((targets.size, targets.size), apply_gram, dtype=targets.dtype)
    dual, _ = cg(gram, targets.ravel(), rtol=config.tolerance, maxiter=config.max_iterations)
    return np.asarray(matrix.T @ dual.reshape(targets.shape))
