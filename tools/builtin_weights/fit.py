"""Fits the built-in model's shipped weights to open data. `make builtin-weights` runs it."""

import json
import logging
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from sigmafuse.builtin.build import PretrainedParts
from sigmafuse.core.features import Features
from sigmafuse.core.progress import track_progress
from sigmafuse.nn.attention import build_membership_matrix
from sigmafuse.nn.zero_shot import LOGIT_SCALES, ZeroShotFusion
from sigmafuse.training.augmentation import encode_views
from sigmafuse.training.config import Hyperparameters
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.feature_store import FeatureStore
from sigmafuse.training.fit_token_head import fit_token_head
from sigmafuse.training.optimizers import minimize_objective
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.shipped_weights import LEARNED_WEIGHTS
from sigmafuse.uncertainty.probabilities import DEFAULT_LABEL_FRACTION
from tools.builtin_weights.open_data import OpenData

logger = logging.getLogger(__name__)

_UNLABELED_SAMPLE_COUNTS = {"image": 150, "text": 3000, "translated": 2000, "audio": 400}
_LABEL_SETS_PER_SAMPLE = 24
_LABEL_SET_SIZE = 8
# Users' labels are usually similar to one another, so negatives come from the nearest names.
_HARD_NEGATIVE_COUNT = 24


def fit_builtin_weights(debian_root: Path, hyperparameters: Hyperparameters) -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    data, parts = OpenData(debian_root), PretrainedParts()
    fusion = parts.create_fusion()
    contents: dict[str, list[Any]] = {
        "image": [data.create_scene(stamp, rng) for stamp in data.stamps]
        + [data.sample_photo(rng) for _ in range(_UNLABELED_SAMPLE_COUNTS["image"])],
        "text": [data.create_description(stamp, rng) for stamp in data.stamps]
        + [data.sample_passage(rng) for _ in range(_UNLABELED_SAMPLE_COUNTS["text"])]
        + [data.sample_translation(rng) for _ in range(_UNLABELED_SAMPLE_COUNTS["translated"])],
        "audio": [data.create_speech(rng) for _ in range(_UNLABELED_SAMPLE_COUNTS["audio"])],
    }
    labeled_features, sigma_scales = {}, {}
    with closing(FeatureStore(TrainingOptions.cache_gb)) as store:
        cache = FeatureCache(store, parts.preprocessor, parts.encoders)
        for name, samples in contents.items():
            views = [
                encode_views(
                    cache, name, sample, np.random.default_rng(index), hyperparameters.augmentation
                )
                for index, sample in enumerate(track_progress(samples, f"Encoding {name}"))
            ]
            labeled_features[name] = [sample.clean for sample in views[: len(data.stamps)]]
            shuffled_views = [views[index] for index in rng.permutation(len(views))]
            sigma_scales[name] = fit_token_head(
                fusion.get_token_head(name), shuffled_views, hyperparameters.token_head
            ).model_dump()
    # Video shares the image head, because a full-size frame is encoded as an image.
    fusion.get_token_head("video").load_state_dict(fusion.get_token_head("image").state_dict())
    sigma_scales["video"] = sigma_scales["image"]

    label_names = sorted({stamp.name for stamp in data.stamps})
    embeddings = {
        key: torch.tensor(array) for key, array in parts.embed_labels(label_names).items()
    }
    default_embeddings = parts.embed_labels(parts.everyday_labels)
    for name in LOGIT_SCALES:
        fusion.get_similarity_head(name).mean_label_embedding.copy_(
            torch.tensor(default_embeddings[f"{name}_labels"].mean(0))
        )
    label_indices = torch.tensor([label_names.index(stamp.name) for stamp in data.stamps])
    _fit_logit_scales(fusion, labeled_features, embeddings, label_indices)
    LEARNED_WEIGHTS.write_bytes(
        save(fusion.state_dict(), {"sigma_scales": json.dumps(sigma_scales)})
    )
    logger.info("Wrote %s", LEARNED_WEIGHTS)


def _fit_logit_scales(
    fusion: ZeroShotFusion,
    features: Mapping[str, Sequence[Features]],
    labels: Mapping[str, Tensor],
    label_indices: Tensor,
) -> None:
    """Fit the logits' scales and offsets on random label sets, whose first label is correct."""
    indices = torch.arange(len(label_indices)).repeat(_LABEL_SETS_PER_SAMPLE)
    nearest_labels = (
        (labels["text_labels"] @ labels["text_labels"].T)
        .topk(_HARD_NEGATIVE_COUNT + 1)
        .indices[:, 1:]
    )
    negative_ranks = (
        torch.rand(len(indices), _HARD_NEGATIVE_COUNT).topk(_LABEL_SET_SIZE - 1).indices
    )
    label_sets = torch.cat(
        [
            label_indices[indices, None],
            nearest_labels[label_indices[indices]].gather(1, negative_ranks),
        ],
        1,
    )

    similarities, log_sigmas = {}, {}
    for name in LOGIT_SCALES:
        embeddings = torch.tensor(np.stack([sample.embedding for sample in features[name]]))
        sample_log_sigmas = [
            fusion.get_token_head(name).forward_sample(sample).modality_log_sigma
            for sample in features[name]
        ]
        all_similarities = fusion.get_similarity_head(name).compute_similarity(
            embeddings, labels[f"{name}_labels"]
        )
        similarities[name] = all_similarities[indices].gather(1, label_sets)
        log_sigmas[name] = torch.cat(sample_log_sigmas)[indices]
    membership = build_membership_matrix(list(LOGIT_SCALES))
    targets = one_hot(torch.tensor(0), _LABEL_SET_SIZE).float()
    positive_weight = torch.tensor((_LABEL_SET_SIZE - 1) / (1 / DEFAULT_LABEL_FRACTION - 1))

    def compute_objective() -> Tensor:
        single_logits, multi_logits = (
            fusion.compute_logits(
                similarities, log_sigmas, torch.tensor([is_multi_label]), membership
            )
            for is_multi_label in (0, 1)
        )
        multi_loss = binary_cross_entropy_with_logits(
            multi_logits, targets.expand_as(multi_logits), pos_weight=positive_weight
        )
        return multi_loss * _LABEL_SET_SIZE / 2 - single_logits.log_softmax(-1)[..., 0].mean()

    minimize_objective(
        compute_objective,
        [fusion.log_inverse_temperature, fusion.logit_bias, *fusion.similarity_heads.parameters()],
    )


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    fit_builtin_weights(Path(sys.argv[1]), Hyperparameters())
