"""Converts paths, open files, images and arrays to file bytes, without lossy compression."""

import io
import os
from collections.abc import Callable, Sequence
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps

from sigmafuse.core.errors import InputError

FileInput = str | os.PathLike[str] | bytes | IO[bytes]
ImageInput = Image.Image | ArrayLike
AudioInput = tuple[ArrayLike, int]  # the samples, and the sample rate in hertz
FrameSequence = Sequence[ImageInput] | ArrayLike
_DEFAULT_FRAME_RATE = 25
_MAX_CHANNELS = 8


def to_file_bytes(field_name: str, value: Any) -> bytes:
    """Raise `InputError` if `value` cannot be read or encoded as the field `field_name`."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str | os.PathLike):
        try:
            content = Path(value).expanduser().read_bytes()
        except OSError as error:
            raise InputError(field_name, f"{str(value)[:200]}: {error.strerror}") from error
    elif hasattr(value, "read"):
        content = value.read()
    else:
        try:
            return _ENCODERS[field_name](value)
        except (ValueError, TypeError, OSError) as error:
            raise InputError(field_name, str(error)) from error
    # Empty content would be treated as a missing modality.
    if not (content and isinstance(content, bytes)):
        raise InputError(field_name, "the file is empty, already read to its end, or open as text")
    return content


def _encode_image(value: ImageInput) -> bytes:
    image = _to_pil_image(value)
    if image.has_transparency_data:
        image = image.convert("RGBA")
    buffer = io.BytesIO()
    image.save(buffer, "TIFF", compression="raw")  # compression would take longer than inference
    return buffer.getvalue()


def _to_pil_image(value: ImageInput) -> Image.Image:
    if isinstance(value, Image.Image):
        return ImageOps.exif_transpose(value)
    pixels = np.asarray(value)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(f"expected [height, width] or [height, width, 3 or 4], not {pixels.shape}")
    if pixels.dtype != np.uint8:
        max_value = 255 if pixels.dtype.kind in "iu" else 1
        if not (pixels.min() >= 0 and pixels.max() <= max_value):
            raise ValueError("expected integers from 0 to 255, or floats from 0 to 1")
        pixels = np.round(pixels * (255 / max_value)).astype(np.uint8)
    return Image.fromarray(pixels)


def _encode_audio(value: AudioInput) -> bytes:
    from scipy.io import wavfile  # slow to import

    if not _has_rate(value):
        raise ValueError("an array needs its sample rate: pass (samples, 16000), for example")
    samples: NDArray[Any] = np.asarray(value[0])
    if samples.ndim == 2 and len(samples) < samples.shape[1]:
        samples = samples.T  # channels first, as in torchaudio and librosa
    if samples.ndim not in (1, 2) or samples.size > _MAX_CHANNELS * len(samples):
        raise ValueError(f"expected [time] or up to {_MAX_CHANNELS} channels, not {samples.shape}")
    if samples.dtype.kind == "f":
        samples = samples.astype(np.float32)
    elif samples.dtype not in (np.uint8, np.int16, np.int32):
        raise ValueError(f"expected floats, int16, int32 or uint8, not {samples.dtype}")
    buffer = io.BytesIO()
    wavfile.write(buffer, round(value[1]), samples)
    return buffer.getvalue()


def _encode_video(value: Any) -> bytes:
    import av  # slow to import

    frames, frame_rate = value if _has_rate(value) else (value, _DEFAULT_FRAME_RATE)
    if getattr(frames, "ndim", 4) != 4 or not len(frames):
        raise ValueError("expected a list of images, or [frames, height, width, channels]")
    width, height = _to_pil_image(frames[0]).size
    buffer = io.BytesIO()
    with av.open(buffer, "w", "avi") as container:
        stream = container.add_stream("utvideo", Fraction(frame_rate).limit_denominator(1001))
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "gbrap"
        for image in map(_to_pil_image, frames):
            pixels = np.asarray(image.convert("RGBA"))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")))
        container.mux(stream.encode())
    return buffer.getvalue()


def _has_rate(value: object) -> bool:
    """Return whether `value` is a pair whose second item is a positive sample or frame rate."""
    if not (isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Real)):
        return False
    return float(value[1]) > 0


_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "image": _encode_image,
    "audio": _encode_audio,
    "video": _encode_video,
}
FILE_FIELDS = frozenset(_ENCODERS)
