"""The variants of the published methods that a trained model can use.

The field names are stored in the fusion graph's config. This module imports no model library.
"""

from typing import Literal

from pydantic import BaseModel

Prompts = Literal["none", "map", "agnostic", "scp"]
Uncertainty = Literal["comm", "probcomm", "pmbd", "pmbd-pa"]


class Method(BaseModel, frozen=True):
    prompts: Prompts = "agnostic"
    uncertainty: Uncertainty = "pmbd-pa"
    # Enables the two regressions. Otherwise only the attention predicts, as in the papers.
    anchors: bool = True

    @property
    def is_contrastive(self) -> bool:
        """Whether tokens are deterministic, and subset embeddings are aligned to the full set's."""
        return self.uncertainty in ("comm", "probcomm")

    @property
    def is_sigma_gated(self) -> bool:
        """Whether sigma weights the attention, and gates the mixture."""
        return self.uncertainty == "pmbd-pa"
