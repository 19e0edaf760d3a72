"""The order and names of modality subsets, shared by the graphs and everything that reads them."""

from collections.abc import Sequence
from itertools import combinations


def enumerate_subsets(modalities: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return every non-empty subset by its key, such as "image+text", in order of size."""
    return {
        "+".join(members): members
        for size in range(1, len(modalities) + 1)
        for members in combinations(modalities, size)
    }
