"""Small random inputs, which a bundle stores as its reference samples."""

import io
import wave

import numpy as np
from PIL import Image

from sigmafuse.core.audio import SAMPLE_RATE

_WORDS = ("a", "red", "boat", "sails", "past", "the", "old", "harbour", "at", "night")


def create_synthetic_image(rng: np.random.Generator) -> bytes:
    file = io.BytesIO()
    Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).save(file, "PNG")
    return file.getvalue()


def create_synthetic_text(rng: np.random.Generator) -> str:
    return " ".join(rng.choice(_WORDS, rng.integers(3, 20)))


def create_synthetic_audio(rng: np.random.Generator) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(rng.integers(-3000, 3000, SAMPLE_RATE // 4).astype("<i2").tobytes())
    return file.getvalue()


def create_synthetic_video(rng: np.random.Generator) -> bytes:
    """Return a grayscale GIF, which every FFmpeg version decodes to the same pixels."""
    first, second = map(Image.fromarray, rng.integers(256, size=(2, 6, 8), dtype=np.uint8))
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=[second], duration=100)
    return file.getvalue()
