"""Provides each modality's sigma head: the shipped one for a default encoder, or a fitted one."""

import logging

from safetensors.torch import load_file

from sigmafuse.bundle.tensor_names import get_stored_key
from sigmafuse.core.progress import track_progress
from sigmafuse.data.dataset import Dataset
from sigmafuse.data.rows import select_rows
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.nn.tokens import TokenHead
from sigmafuse.training.augmentation import encode_views
from sigmafuse.training.encoders import get_encoder_source
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.fit_token_head import fit_token_head
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.shipped_weights import LEARNED_WEIGHTS

logger = logging.getLogger(__name__)


def create_sigma_heads(
    dataset: Dataset, cache: FeatureCache, options: TrainingOptions
) -> dict[str, TokenHead]:
    heads, hyperparameters = {}, options.hyperparameters
    for name, encoder in cache.encoders.items():
        heads[name] = head = TokenHead(encoder.pooler.section_sizes[0], encoder.pooler.grid_size)
        if get_encoder_source(name, options) == MODALITIES[name].default_encoder:
            _load_shipped_weights(head, name)
            continue
        rows = select_rows(dataset.splits["train"], name, options.corrupted_rows)
        views = [
            encode_views(
                cache, name, row.decode(name), row.create_rng(), hyperparameters.augmentation
            )
            for row in track_progress(rows, f"Encoding corrupted {name} (training)")
        ]
        logger.info("Fitting the %s sigma head", name)
        fit_token_head(head, views, hyperparameters.token_head)
    return heads


def _load_shipped_weights(head: TokenHead, name: str) -> None:
    weights = load_file(LEARNED_WEIGHTS)
    head.load_state_dict(
        {path: weights[get_stored_key(f"token_heads.{name}.{path}")] for path in head.state_dict()}
    )
    head.requires_grad_(False)
