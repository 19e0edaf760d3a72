"""Encodes the training and validation rows into the stores that the later stages read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.core.features import Features
from sigmafuse.core.progress import track_progress
from sigmafuse.data.dataset import Dataset
from sigmafuse.data.rows import Row, select_rows
from sigmafuse.nn.tokens import TokenHead
from sigmafuse.training.augmentation import sample_severity
from sigmafuse.training.encoders import get_token_layout
from sigmafuse.training.example_source import ExampleSource
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.token_store import TokenStore


@dataclass(frozen=True)
class TrainingData:
    """Row indices count the training rows first, and then the validation rows."""

    token_layout: GraphConfig
    source: ExampleSource
    rows: Sequence[Row]
    train_indices: range
    validation_indices: range
    # [rows]. Fold 0 is the validation rows, and the rows of one group have the same fold.
    folds: Tensor


@contextmanager
def prepare_training_data(
    dataset: Dataset, cache: FeatureCache, heads: Mapping[str, TokenHead], options: TrainingOptions
) -> Iterator[TrainingData]:
    """Yield data that is backed by temporary files, which are deleted on exit."""
    hyperparameters = options.hyperparameters
    rows = dataset.splits["train"] + dataset.splits["val"]
    train_range = range(len(dataset.splits["train"]))
    validation_range = range(len(train_range), len(rows))
    group_ids = torch.tensor([dataset.group_ids[row.location] for row in rows])
    groups, group_indices = group_ids.unique(return_inverse=True)
    training_fold_count = hyperparameters.kernel_ridge.fold_count - 1
    folds = 1 + torch.randperm(len(groups))[group_indices] % training_fold_count
    folds[len(train_range) :] = 0
    index_by_location = {row.location: index for index, row in enumerate(rows)}
    stores = {}
    with ExitStack() as stack:
        for name, head in heads.items():
            stores[name] = store = stack.enter_context(closing(TokenStore(head)))
            present_rows = [row for row in rows if name in row.cells]
            progress = track_progress(present_rows, f"Encoding {name}")
            for row, features in chain(
                zip(progress, cache.encode_rows(name, present_rows), strict=True),
                _encode_corrupted_views(dataset.splits["val"], name, cache, options),
            ):
                store.add_view(index_by_location[row.location], features)
        targets = torch.from_numpy(dataset.build_targets(rows))
        corrupted_fraction = hyperparameters.augmentation.corrupted_loss_fraction
        source = ExampleSource(dataset.task, stores, targets, corrupted_fraction)
        yield TrainingData(
            get_token_layout(cache.encoders), source, rows, train_range, validation_range, folds
        )


def _encode_corrupted_views(
    rows: Sequence[Row], name: str, cache: FeatureCache, options: TrainingOptions
) -> Iterator[tuple[Row, Features]]:
    """Yield corrupted views of validation `rows`, from which the mixture learns its gates."""
    config, corruptor = options.hyperparameters.augmentation, cache.preprocessor.corruptors[name]
    view_count = int(options.corrupted_rows * config.validation_view_ratio)
    selected, kinds = select_rows(rows, name, view_count), list(corruptor.training_corruptions)
    views_per_row = min(len(kinds), view_count // max(len(selected), 1))
    for row in track_progress(selected, f"Encoding corrupted {name} (validation)"):
        content, rng = row.decode(name), row.create_rng()
        contents = [
            corruptor.corrupt(content, kind, sample_severity(rng, config), rng)
            for kind in rng.permutation(kinds)[:views_per_row].tolist()
        ]
        yield from ((row, features) for features in cache.encode_contents(name, contents))
