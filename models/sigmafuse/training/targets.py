"""Converts binary label targets to the regression targets of the kernel ridge heads."""

from collections.abc import Callable

from torch import Tensor


def create_target_standardizer(targets: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that standardizes rows by each label's frequency in `targets`."""
    prior = targets.count_nonzero(0) / len(targets)
    std = (prior * (1 - prior)).clamp_min(1e-4).sqrt()
    return lambda batch: (batch.float() - prior) / std
