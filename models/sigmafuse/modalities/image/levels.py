"""Scales 12-bit, 16-bit, 32-bit and float grayscale to 8 bits. `Image.convert` would clip it."""

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from sigmafuse.core.arrays import Array

# Cameras store 8, 10 or 12 bits in wider samples, and masks store one. The 16-bit scale
# would render them black.
_INTEGER_WHITE_LEVELS = (1, 255, 1023, 4095, 65535)
_8_TO_16_BIT_FACTOR = 257
_MAX_STATISTICS_SAMPLES = 2**18
_OUTLIER_QUANTILE = 0.99
_OUTLIER_FACTOR = 2  # an outlier exceeds this multiple of the quantile
# For each conventional float scale, the white level and the range of peaks that indicate it.
_FLOAT_SCALES = ((1.0, 0.0, 2.0), (255.0, 16.0, 280.0))
_MIN_SIGNED_FRACTION = 0.1  # fewer negative samples are noise or ringing around black


def convert_to_8_bits(image: Image.Image) -> Image.Image:
    """Return deep grayscale in the mode L or LA, and any other image unchanged."""
    if not image.mode.startswith(("I", "F")):
        return image
    levels, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if tags.get(BITSPERSAMPLE) == (32,) and tags.get(SAMPLEFORMAT, (1,)) == (1,):
        levels = levels.view(np.uint32)  # Pillow reads unsigned 32-bit samples as signed
    is_12_bit = tags.get(BITSPERSAMPLE) == (12,)
    black_level, white_level = (0, 4095) if is_12_bit else _estimate_range(levels)
    scaled = levels.astype(np.float32)
    np.fmin(np.fmax(scaled, black_level, out=scaled), white_level, out=scaled)  # NaN is black
    scale = min(255 / (white_level - black_level), float(np.finfo(np.float32).max))
    scaled *= scale
    scaled -= black_level * scale
    pixels = scaled.round(out=scaled).astype(np.uint8)
    is_white_zero = tags.get(PHOTOMETRIC_INTERPRETATION) == 0
    gray = Image.fromarray(255 - pixels if is_white_zero else pixels)
    if (transparent_level := image.info.get("transparency")) is not None:
        gray.putalpha(Image.fromarray(levels != transparent_level))
    return gray


def _estimate_range(levels: Array) -> tuple[float, float]:
    """Return the black level and the white level of an image that does not declare them."""
    if levels.dtype.kind == "u":
        return 0, _estimate_integer_white_level(levels)
    samples = levels.ravel()[:: levels.size // _MAX_STATISTICS_SAMPLES | 1].astype(float)
    samples = samples[np.isfinite(samples)]
    # The minimum may be a no-data value, such as -9999.
    samples = samples[samples > samples.min(initial=0)]
    is_float = levels.dtype.kind == "f"
    peak = _estimate_peak(samples[samples > 0])
    if np.count_nonzero(samples < -0.05 * peak) > _MIN_SIGNED_FRACTION * len(samples):
        black_level = -_estimate_peak(-samples[samples < 0])
        return (-1, 1) if 0.5 < max(-black_level, peak) <= 1 else (black_level, peak)
    if not is_float:
        return 0, _estimate_integer_white_level(levels)
    return 0, next((white for white, low, high in _FLOAT_SCALES if low <= peak <= high), peak)


def _estimate_integer_white_level(levels: Array) -> int:
    peak = int(levels.max())
    white_level = next((level for level in _INTEGER_WHITE_LEVELS if peak <= level), peak)
    if white_level < 65535 and not (levels % _8_TO_16_BIT_FACTOR).any():
        return 65535  # a dark 8-bit image that was converted to 16 bits
    return white_level


def _estimate_peak(magnitudes: Array) -> float:
    """Return the maximum of the `magnitudes` that are not outliers, or 0 if there are none."""
    if not len(magnitudes):
        return 0
    threshold = _OUTLIER_FACTOR * np.quantile(magnitudes, _OUTLIER_QUANTILE, method="lower")
    return float(magnitudes[magnitudes <= threshold].max())
