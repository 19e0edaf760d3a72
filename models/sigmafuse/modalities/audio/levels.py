"""Brings floating-point audio to the range -1 to 1, without letting outliers set the scale."""

from collections.abc import Iterable

import numpy as np

from sigmafuse.core.arrays import Array

MAX_MAGNITUDE = 8.0  # relative to full scale; a larger sample is corrupt, not loud

# Some programs save floats on the scale of 16-bit or wider integers. A file counts as such if
# this fraction of its nonzero samples has a magnitude of 2 or more.
_MIN_INTEGER_SCALE_FRACTION = 0.05
_MIN_INTEGER_SCALE_EXPONENT = 15
_FULL_SCALE_QUANTILE = 0.99
_MAX_EXPONENT = 63


def estimate_full_scale(blocks: Iterable[Array]) -> float:
    """Return the sample value that stands for full scale, from a histogram of binary exponents."""
    counts = np.zeros(_MAX_EXPONENT + 1, np.int64)
    for block in blocks:
        exponents = np.frexp(block[block != 0])[1].clip(0, _MAX_EXPONENT)
        counts += np.bincount(exponents, minlength=len(counts))
    if counts[2:].sum() <= _MIN_INTEGER_SCALE_FRACTION * counts.sum():
        return 1.0
    exponent = np.searchsorted(counts.cumsum(), _FULL_SCALE_QUANTILE * counts.sum())
    return 2.0 ** max(int(exponent), _MIN_INTEGER_SCALE_EXPONENT)


def normalize_block(block: Array, full_scale: float) -> Array:
    """Scale `block` [samples, channels] to float32, and interpolate over corrupt samples."""
    scaled = block / full_scale
    is_corrupt = np.abs(scaled) > MAX_MAGNITUDE
    for channel in np.flatnonzero(is_corrupt.any(0)):
        corrupt, valid = (
            np.flatnonzero(mask) for mask in (is_corrupt[:, channel], ~is_corrupt[:, channel])
        )
        values = np.interp(corrupt, valid, scaled[valid, channel]) if len(valid) else 0
        scaled[corrupt, channel] = values
    return scaled.astype(np.float32)
