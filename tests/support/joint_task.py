"""A task with four modalities, each of which alone is independent of the label.

Each modality encodes one bit: a color, a word, a pitch and a direction of motion. The label is the
XOR of the first two bits, followed by the XOR of the last two.
"""

import numpy as np

from examples.shapes import draw_shape
from tests.support.helpers import encode_image
from tests.support.media import create_chirp, create_sliding_square, encode_audio, encode_video
from tests.support.small_encoders import FILLERS

# The sigma head must see each word intact: with a random encoder, it rates unseen words as corrupt.
_TRAINING_FILLERS = FILLERS[:4]


def get_label(bits):
    return f"{bits[0] ^ bits[1]}{bits[2] ^ bits[3]}"


def create_tone(bit, rng):
    pitch = rng.uniform(0.9, 1.1) * (400, 2000)[bit]
    return create_chirp(16_000, rng.uniform(0.3, 0.6), pitch, pitch), 16_000


def create_motion(bit, rng):
    """The two directions have the same frames, in opposite orders."""
    frames = create_sliding_square(8, top=rng.integers(12, 28), color=rng.integers(120, size=3))
    return frames[::-1] if bit else frames


def create_sample(bits, rng):
    return {
        "image": encode_image(draw_shape("square", rng, ("red", "blue")[bits[0]]).resize((48, 48))),
        "text": f"{('same', 'other')[bits[1]]} {rng.choice(_TRAINING_FILLERS)}",
        "audio": encode_audio(*create_tone(bits[2], rng)),
        "video": encode_video(create_motion(bits[3], rng)),
    }


def create_rows(directory, row_count, seed=0):
    """A third of the rows lack one modality, and some have their audio only inside the video."""
    rng = np.random.default_rng(seed)
    for index in range(row_count):
        bits = rng.integers(2, size=4).tolist()
        cells = create_sample(bits, rng)
        if index % 12 < 4:
            cells[list(cells)[index % 12]] = ""
        elif index % 12 == 4:
            cells |= {
                "audio": "",
                "video": encode_video(create_motion(bits[3], rng), audio=create_tone(bits[2], rng)),
            }
        for name, cell in cells.items():
            if isinstance(cell, bytes):
                cells[name] = f"{name}-{index}"
                (directory / cells[name]).write_bytes(cell)
        yield {"label": get_label(bits), **cells}
