"""Lets a subset's prediction fall back to its intact modalities when others are degraded."""

from collections.abc import Callable

import numpy as np

from sigmafuse.core.arrays import Array
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.uncertainty.outputs import OutputBatch

_MAX_DROP_PROBABILITY = 0.999  # so that a subset with only degraded modalities has a prediction


def apply_fallback(outputs: OutputBatch, subset: str, get_values: Callable[[str], Array]) -> Array:
    """Average `get_values(part)` [rows, labels] over the parts of `subset`.

    Each part is weighted by the probability that exactly its modalities are intact. This follows
    calibration, because a part would miss rare labels under the whole subset's thresholds.
    """
    members = subset.split("+")
    if len(members) == 1 or not outputs.drop_probability[outputs.present].any():
        return get_values(subset)
    columns = [outputs.subset_index[name] for name in members]
    dropped = np.minimum(outputs.drop_probability[:, columns], _MAX_DROP_PROBABILITY, dtype=float)
    parts = enumerate_subsets(members)
    weights = np.array(
        [np.where(np.isin(members, part), 1 - dropped, dropped).prod(1) for part in parts.values()]
    )
    weights /= weights.sum(0)
    terms = (weights[index, :, None] * get_values(part) for index, part in enumerate(parts))
    return np.asarray(sum(terms))
