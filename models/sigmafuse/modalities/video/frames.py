"""Converts a decoded frame to a small sRGB image, oriented as a player displays it."""

import av
import numpy as np
from av.video.reformatter import ColorTrc, Interpolation
from PIL import Image

from sigmafuse.core.arrays import Array
from sigmafuse.modalities.image.background import composite_over_background

_MAX_SHORT_SIDE_PIXELS = 224
_MAX_LONG_SIDE_PIXELS = 4 * _MAX_SHORT_SIDE_PIXELS
_INTERPOLATION = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
# The keys are the signs of the display matrix entries (a, b, c, d) of ISO 14496-12.
_TRANSPOSES = {
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def convert_frame_to_image(frame: av.VideoFrame) -> Image.Image:
    scale = min(1.0, _MAX_SHORT_SIDE_PIXELS / min(frame.width, frame.height))
    width, height = (
        min(round(side * scale), _MAX_LONG_SIDE_PIXELS) for side in (frame.width, frame.height)
    )
    pixels = frame.to_ndarray(
        width=width, height=height, format="rgba", interpolation=_INTERPOLATION
    )
    if frame.color_trc in (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084):
        pixels[..., :3] = _convert_hdr_to_sdr(pixels[..., :3] / 255, frame.color_trc)
    foreground = Image.fromarray(pixels)
    image = composite_over_background(foreground, foreground.getchannel("A"))
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32)[:5]).tolist()
        if (transpose := _TRANSPOSES.get((a, b, c, d))) is not None:
            return image.transpose(transpose)
    return image


def _convert_hdr_to_sdr(signal: Array, transfer_function: int) -> Array:
    """Convert an HLG or PQ `signal` from 0 to 1 to 8-bit levels, since raw HDR has low contrast.

    The transfer functions are those of BT.2100, and the reference white is that of BT.2408.
    """
    if transfer_function == ColorTrc.ARIB_STD_B67:
        log_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = (np.where(signal <= 0.5, signal**2 / 3, log_segment) / 0.265) ** 1.2
    else:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        linear = ratio ** (1 / 0.1593017578125) * 10_000 / 203
    levels: Array = (255 * (linear @ _BT2020_TO_BT709.T).clip(0, 1) ** (1 / 2.4)).round()
    return levels
