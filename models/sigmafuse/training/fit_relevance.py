"""Trains a modality's relevance, which lowers the sigma of the tokens that reveal the label.

The attention's own loss cannot do that. An encoder's last layer spreads the whole input over every
token, and even stores most of it in blank ones. So relevance is trained as the pooling weight of a
temporary classifier on early tokens, each of which describes only its own patch or word
(attention-based multiple instance learning; Ilse et al., 2018).
"""

import torch
from torch import nn

from sigmafuse.nn.token_embedding import TokenEmbedding
from sigmafuse.nn.tokens import TOKEN_WIDTH
from sigmafuse.training.config import RelevanceConfig
from sigmafuse.training.optimizers import apply_gradient_step
from sigmafuse.training.training_data import TrainingData


def fit_relevance(
    embedding: TokenEmbedding, name: str, data: TrainingData, config: RelevanceConfig
) -> None:
    source, store = data.source, data.source.stores[name]
    rows = store.sample_rows(data.train_indices, config.max_rows)
    if not len(rows):
        return
    tokens, mask = store.read_early_tokens(rows.tolist(), config.max_tokens)
    hidden = nn.Sequential(nn.Linear(TOKEN_WIDTH, config.width), nn.GELU())
    head = nn.Linear(config.width, source.targets.shape[1])
    head.bias.data = source.compute_prior_logits()
    modules = nn.ModuleList([embedding.relevance, hidden, head]).requires_grad_()
    optimizer = torch.optim.AdamW(
        modules.parameters(), weight_decay=config.weight_decay, fused=True
    )
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, config.learning_rate, total_steps=config.step_count
    )
    for _ in range(config.step_count):
        indices = torch.randint(len(rows), (config.batch_size,))
        batch = tokens[indices].float()
        batch += config.input_noise_std * torch.randn_like(batch)
        scores = config.sharpness * embedding.compute_relevance(batch)
        weights = torch.where(mask[indices], scores, -torch.inf).softmax(1)
        logits = head((weights[:, None] @ hidden(batch))[:, 0])
        apply_gradient_step(optimizer, source.compute_label_losses(logits, rows[indices]).mean())
        scheduler.step()
    embedding.relevance.requires_grad_(False)
