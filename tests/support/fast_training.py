"""Hyperparameters that shorten training on the small test tasks."""

from sigmafuse.training.config import (
    AttentionConfig,
    Hyperparameters,
    RelevanceConfig,
    TokenHeadConfig,
)

FAST_HYPERPARAMETERS = Hyperparameters(
    token_head=TokenHeadConfig(step_count=300),
    relevance=RelevanceConfig(step_count=150),
    attention=AttentionConfig(epoch_count=1, min_steps=40),
)
