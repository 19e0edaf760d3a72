"""The built-in network: each modality's logits against the label names, merged by sigma.

The encoders have no common embedding space, so attention merges the logits themselves.
Shapes: B batch, S subsets, C labels.
"""

import math
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.nn.attention import PartialSum, compute_partial_sum, merge_partial_sums
from sigmafuse.nn.base import Tensors
from sigmafuse.nn.subset_network import SubsetNetwork
from sigmafuse.nn.tokens import ProbabilisticTokens

# These convert a cosine to a logit: the scale of SigLIP 2 base, and the sentence-transformers
# default. Their ratio is not learned, since open data cannot rank the modalities on a user's task.
LOGIT_SCALES = {"image": 112.7, "text": 20.0}
# Each modality is compared with the labels in this space. Speech is text, and frames are images.
LABEL_SPACES = {"image": "image", "text": "text", "audio": "text", "video": "image"}
_NO_SPEECH_SIGMA = 1.2
_MIN_COSINE = 0.1  # positive, so that a fully corrupted input on its own still ranks the labels


class SimilarityHead(nn.Module):
    """Computes one modality's logits from label similarities, and gates them by its sigma."""

    def __init__(self, width: int, scale: float) -> None:
        super().__init__()
        # Subtracting the mean embedding of many labels makes similarities comparable over samples.
        self.mean_label_embedding = nn.Buffer(torch.zeros(width))
        self.scale = scale
        self.offset = nn.Parameter(torch.zeros(1))

    def compute_similarity(self, embedding: Tensor, label_embeddings: Tensor) -> Tensor:
        return embedding @ (label_embeddings - self.mean_label_embedding).T

    def forward(self, similarity: Tensor, log_sigma: Tensor) -> PartialSum:
        """Attend over two values whose weights sum to 1: the logits, and uninformative zeros.

        A high sigma thus suppresses a modality, but a low sigma cannot suppress the others.
        """
        logits = similarity * self.scale + self.offset
        # A modality's variance estimates 1 - cos between its embedding and the clean one, so the
        # gate is the fraction of the clean embedding that remains.
        gate = (1 - torch.exp(2 * log_sigma)).clamp_min(_MIN_COSINE).square()
        scores = torch.stack([gate, 1 - gate], -1).log()
        values = torch.stack([logits, torch.zeros_like(logits)], 1)
        mask = torch.ones_like(scores, dtype=torch.bool)
        return compute_partial_sum(scores[:, None, None], values[:, None], mask)


class ZeroShotFusion(SubsetNetwork):
    kind = "zero-shot-fusion"

    def __init__(self, config: GraphConfig) -> None:
        super().__init__(config)
        self.similarity_heads = nn.ModuleList(
            SimilarityHead(self.encoder_widths[space], scale)
            for space, scale in LOGIT_SCALES.items()
        )
        self.log_inverse_temperature = nn.Parameter(torch.zeros(2))  # single-label, multi-label
        self.logit_bias = nn.Parameter(torch.zeros(1))

    def forward(self, inputs: Tensors) -> Tensors:
        tokens = self.compute_tokens(inputs)
        tokens["audio"] = _apply_no_speech_sigma(tokens["audio"], inputs["speech"])
        embeddings = {
            name: modality.pooled[:, : self.encoder_widths[name]]
            for name, modality in tokens.items()
        }
        similarities = {
            name: self.get_similarity_head(name).compute_similarity(
                embedding, inputs[f"{LABEL_SPACES[name]}_labels"]
            )
            for name, embedding in (embeddings | {"audio": inputs["speech"]}).items()
        }
        log_sigmas = {name: modality.modality_log_sigma for name, modality in tokens.items()}
        logits = self.compute_logits(
            similarities, log_sigmas, inputs["is_multi_label"], self.membership
        )
        # Without training data, novelty is the dissimilarity from the nearest label.
        novelty = torch.stack([-similarity.amax(1) for similarity in similarities.values()], 1)
        # No modality is dropped, because the gate already suppresses a corrupted one.
        sigma_outputs = self.compute_sigma_outputs(tokens, drop_range=None)
        return {"logits": logits, "novelty": novelty, **sigma_outputs}

    def get_similarity_head(self, name: str) -> SimilarityHead:
        index = list(LOGIT_SCALES).index(LABEL_SPACES[name])
        return cast(SimilarityHead, self.similarity_heads[index])

    def compute_logits(
        self,
        similarities: Mapping[str, Tensor],
        log_sigmas: Mapping[str, Tensor],
        is_multi_label: Tensor,
        membership: Tensor,
    ) -> Tensor:
        """Map each modality's `similarities` [B, C] and `log_sigmas` [B] to logits [B, S, C]."""
        partial_sums = [
            self.get_similarity_head(name)(similarity, log_sigmas[name])
            for name, similarity in similarities.items()
        ]
        # The merge returns a mean, but the logits of independent modalities should be summed.
        mean_logits = merge_partial_sums(partial_sums, membership)[:, :, 0, 0]
        summed_logits = mean_logits * membership.sum(1, keepdim=True)
        return summed_logits * self.log_inverse_temperature[is_multi_label].exp() + self.logit_bias

    def create_example_inputs(self) -> Tensors:
        widths = self.encoder_widths
        return {
            **super().create_example_inputs(),
            **{f"{space}_labels": torch.zeros(4, widths[space]) for space in LOGIT_SCALES},
            "speech": torch.zeros(3, widths["text"]),
            "is_multi_label": torch.zeros(1, dtype=torch.int64),
        }

    def get_dynamic_axes(self) -> dict[str, dict[int, str]]:
        return {
            **super().get_dynamic_axes(),
            **{f"{space}_labels": {0: "labels"} for space in LOGIT_SCALES},
            "speech": {0: "batch"},
            "is_multi_label": {},
        }


def _apply_no_speech_sigma(audio: ProbabilisticTokens, speech: Tensor) -> ProbabilisticTokens:
    """Raise the sigma of audio without speech, even if clean: this model reads only its words."""
    min_log_sigma = torch.where(speech.abs().sum(1) > 0, -10.0, math.log(_NO_SPEECH_SIGMA))
    return audio._replace(
        log_sigma=audio.log_sigma.maximum(min_log_sigma[:, None]),
        modality_log_sigma=audio.modality_log_sigma.maximum(min_log_sigma),
    )
