"""The lossless encoding of images and arrays by the Python clients."""

import io

import numpy as np
from PIL import ExifTags, Image

from sigmafuse.core.limits import Limits
from sigmafuse.modalities.decoding import decode_input
from sigmaserve.client.media import to_file_bytes
from tests.support.helpers import encode_image
from tests.support.media import create_chirp, create_sliding_square


def encode_and_decode(field_name, value):
    return decode_input(field_name, to_file_bytes(field_name, value), Limits())


def test_images_and_arrays_decode_like_their_files(flower):
    image = Image.open(io.BytesIO(flower)).resize((60, 40))
    pixels, exif = np.asarray(image), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for array in (pixels, pixels / 255, pixels.tolist(), np.asarray(image.convert("RGBA"))):
        np.testing.assert_array_equal(encode_and_decode("image", array), pixels)
    for content in (
        encode_image(image, "JPEG", exif=exif),
        encode_image(image.convert("CMYK"), "JPEG"),
        encode_image(image.convert("P"), transparency=0),
        encode_image(Image.fromarray(pixels[..., 0].astype(np.uint16) * 257)),
    ):
        np.testing.assert_array_equal(
            encode_and_decode("image", Image.open(io.BytesIO(content))),
            encode_and_decode("image", content),
        )


def test_audio_arrays_survive_encoding():
    chirp = create_chirp(16_000)
    stereo = np.stack([chirp, chirp])
    for samples in (chirp, chirp.astype(float), (chirp * 2**15).astype(np.int16), stereo, stereo.T):
        waveform = encode_and_decode("audio", (samples, 16_000))
        np.testing.assert_allclose(waveform.samples, chirp, atol=1e-4)


def test_video_frames_survive_encoding():
    frames = create_sliding_square(8, size=(95, 63))
    for video in (frames, (frames, 2), list(map(Image.fromarray, frames))):
        np.testing.assert_allclose(encode_and_decode("video", video).frames, frames, atol=1)
