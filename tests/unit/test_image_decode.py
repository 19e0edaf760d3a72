"""An image decodes to what a viewer displays, whatever its format, mode and metadata."""

import contextlib
import re
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw

from sigmafuse.core.errors import InputError, TooLargeError
from sigmafuse.core.limits import Limits
from sigmafuse.modalities.image.decode import IMAGE_FORMATS, decode_image
from tests.support.helpers import encode_image
from tests.support.media import overwrite_bytes

# One corner is colored, so that any rotation or flip changes the image.
RGB_IMAGE = Image.new("RGB", (64, 48), "white")
RGB_IMAGE.paste((200, 40, 90), (0, 0, 32, 16))
GRAY_IMAGE = RGB_IMAGE.convert("L")
BACKGROUND_MASK = GRAY_IMAGE.point(lambda level: 255 * (level == 255))


def compute_mean_error(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected)).mean()


def assert_decodes_to(data, expected, tolerance=1.0):
    decoded = decode_image(data, Limits(max_image_pixels=10**8))
    assert (decoded.mode, decoded.size) == ("RGB", expected.size)
    assert compute_mean_error(decoded, expected.convert("RGB")) <= tolerance


@pytest.mark.parametrize("image_format", IMAGE_FORMATS)
def test_format_is_decoded(image_format):
    assert_decodes_to(encode_image(RGB_IMAGE, image_format), RGB_IMAGE, tolerance=3)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_exif_rotation_is_applied(image_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_decodes_to(
        encode_image(RGB_IMAGE.rotate(90, expand=True), image_format, exif=exif.tobytes()),
        RGB_IMAGE,
        3,
    )


def test_progressive_palette_and_single_pixel_images_are_decoded():
    assert_decodes_to(encode_image(RGB_IMAGE, "JPEG", progressive=True), RGB_IMAGE, 3)
    assert_decodes_to(encode_image(RGB_IMAGE.quantize(2)), RGB_IMAGE)
    assert_decodes_to(encode_image(RGB_IMAGE.crop((0, 0, 1, 1))), RGB_IMAGE.crop((0, 0, 1, 1)))


@pytest.mark.parametrize("size", [(12_288, 9216), (32_768, 1536)], ids=["113 MP", "panorama"])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_largest_photos_are_within_default_limits(size):
    photo = encode_image(GRAY_IMAGE.resize(size, Image.Resampling.NEAREST), "JPEG")
    decoded = decode_image(photo, Limits()).resize(GRAY_IMAGE.size, Image.Resampling.BOX)
    assert compute_mean_error(decoded.convert("L"), GRAY_IMAGE) < 1


@pytest.mark.parametrize("image_format", IMAGE_FORMATS)
def test_truncated_file_is_rejected(image_format):
    data = encode_image(
        Image.effect_mandelbrot((256, 256), (-2, -1, 1, 1), 50).convert("RGB"), image_format
    )
    with pytest.raises(InputError, match=r"^image: "):
        decode_image(data[: len(data) * 3 // 4], Limits(max_image_pixels=10**8))


def test_invalid_exif_and_icc_profile_are_ignored():
    assert_decodes_to(
        encode_image(RGB_IMAGE, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff"), RGB_IMAGE, 3
    )
    assert_decodes_to(encode_image(RGB_IMAGE, icc_profile=b"not a profile"), RGB_IMAGE)


def test_icc_profile_is_applied():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = (
        profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    )
    assert_decodes_to(
        encode_image(Image.merge("RGB", RGB_IMAGE.split()[::-1]), icc_profile=swapped_profile),
        RGB_IMAGE,
    )


def test_transparent_pixels_become_white():
    black_background = Image.composite(Image.new("RGB", RGB_IMAGE.size), RGB_IMAGE, BACKGROUND_MASK)
    assert_decodes_to(encode_image(black_background, transparency=(0, 0, 0)), RGB_IMAGE)
    palette = black_background.quantize(2)
    for image_format in ("PNG", "GIF"):
        assert_decodes_to(
            encode_image(palette, image_format, transparency=palette.getpixel((63, 47))), RGB_IMAGE
        )
    black_background.putalpha(BACKGROUND_MASK.point(lambda level: 255 - level))
    assert_decodes_to(encode_image(black_background), RGB_IMAGE)
    assert_decodes_to(encode_image(black_background.convert("LA")), GRAY_IMAGE)


def test_cmyk_16_bit_and_float_images_are_converted():
    assert_decodes_to(encode_image(RGB_IMAGE.convert("CMYK"), "JPEG"), RGB_IMAGE, 3)
    levels = np.asarray(GRAY_IMAGE)
    assert_decodes_to(encode_image(Image.fromarray(levels.astype(np.uint16) * 257)), GRAY_IMAGE)
    assert_decodes_to(
        encode_image(Image.fromarray(levels.astype(np.float32) / 255), "TIFF"), GRAY_IMAGE
    )


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_large_image_is_downsampled(image_format):
    large_image = RGB_IMAGE.resize((4096, 3072), Image.Resampling.NEAREST)
    decoded = decode_image(encode_image(large_image, image_format), Limits(max_image_pixels=10**8))
    assert 512 <= decoded.height < 1024
    assert compute_mean_error(decoded.resize(RGB_IMAGE.size), RGB_IMAGE) < 2


@given(
    image_format=st.sampled_from(IMAGE_FORMATS),
    position=st.floats(0, 1),
    replacement=st.binary(max_size=4),
)
def test_corrupted_file_is_decoded_or_raises_input_error(image_format, position, replacement):
    data = encode_image(RGB_IMAGE, image_format)
    offset = int(position * len(data))
    for corrupted in (data[:offset], overwrite_bytes(data, offset, replacement)):
        with contextlib.suppress(InputError):
            assert decode_image(corrupted, Limits(max_image_pixels=10**6)).mode == "RGB"


@pytest.mark.parametrize("size", [(100, 200_000), (200_000, 100)])
def test_long_side_of_narrow_image_is_downsampled(size):
    decoded = decode_image(
        encode_image(GRAY_IMAGE.resize(size, Image.Resampling.NEAREST)),
        Limits(max_image_pixels=10**8),
    )
    assert min(decoded.size) == 100 and 4096 <= max(decoded.size) < 8192
    resized = decoded.resize(GRAY_IMAGE.size, Image.Resampling.BOX).convert("L")
    assert compute_mean_error(resized, GRAY_IMAGE) < 2


@pytest.mark.parametrize("size", [(1, 1_000_001), (1_000_001, 1)])
def test_side_above_limit_is_rejected(size):
    with pytest.raises(TooLargeError, match="limit for one side is 1,000,000"):
        decode_image(encode_image(Image.new("1", size)), Limits(max_image_pixels=10**8))


GRADIENT = np.linspace(0, 255, 48 * 64).round().reshape(48, 64)


def encode_12_bit_tiff(levels):
    """Pillow reads this format, but cannot write it."""
    bits = np.unpackbits(levels.astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 4:]
    strip = np.packbits(bits).tobytes()
    height, width = levels.shape
    tags = {256: width, 257: height, 258: 12, 262: 1, 273: 8, 278: height, 279: len(strip)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = struct.pack("<2sHI", b"II", 42, 8 + len(strip))
    return header + strip + struct.pack("<H", len(tags)) + entries + bytes(4)


def assert_levels_decode_to(levels, expected, **options):
    data = encode_image(Image.fromarray(levels), "TIFF", **options)
    assert_decodes_to(data, Image.fromarray(expected.astype(np.uint8)))


def test_declared_12_bit_depth_sets_white_level():
    dark_levels = GRADIENT // 8
    assert_decodes_to(
        encode_12_bit_tiff(dark_levels * 16), Image.fromarray(dark_levels.astype(np.uint8))
    )


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
@pytest.mark.parametrize("white_level", [255, 1023, 4095, 65535])
def test_white_level_is_inferred_from_samples(dtype, white_level):
    assert_levels_decode_to((GRADIENT * white_level / 255).astype(dtype), GRADIENT)


def test_dark_16_bit_image_stays_dark():
    assert_levels_decode_to((GRADIENT // 20 * 257).astype(np.uint16), GRADIENT // 20)
    assert_levels_decode_to((GRADIENT * 50).astype(np.uint16), GRADIENT * 50 / 257)


@pytest.mark.parametrize("white_level", [1, 255])
@pytest.mark.parametrize("outlier", [np.nan, np.inf, -np.inf, 1.02, 1e6, -9999])
def test_float_outlier_does_not_change_scale(white_level, outlier):
    levels = (GRADIENT * white_level / 255).astype(np.float32)
    levels[5, 5] = outlier * white_level
    assert_levels_decode_to(levels, GRADIENT)


def test_signed_and_no_data_floats_are_converted():
    assert_levels_decode_to((GRADIENT / 127.5 - 1).astype(np.float32), GRADIENT)
    has_data = GRADIENT > 100
    assert_levels_decode_to(
        np.where(has_data, GRADIENT / 255, -9999).astype(np.float32), GRADIENT * has_data
    )


def create_logo(fill, outline=None):
    logo = Image.new("RGBA", (64, 48), (255, 255, 255, 0))
    ImageDraw.Draw(logo).ellipse((4, 10, 30, 36), fill, outline)
    return logo


def assert_background(logo, background, image_format="PNG", **options):
    expected = Image.alpha_composite(Image.new("RGBA", logo.size, background), logo.convert("RGBA"))
    assert_decodes_to(encode_image(logo, image_format, **options), expected)


@pytest.mark.parametrize("image_format", ["PNG", "GIF", "TIFF", "WEBP"])
def test_white_logo_is_composited_over_black(image_format):
    assert_background(create_logo("white"), "black", image_format, lossless=True)


def test_background_keeps_every_part_of_logo_visible():
    assert_background(create_logo((245, 245, 240, 90)), "black")
    assert_background(create_logo("white").convert("LA"), "black")
    for color, background in [("red", "black"), ("black", "gray")]:
        logo = create_logo("white")
        logo.paste(color, (40, 14, 58, 32))
        assert_background(logo, background)


def test_outlined_drawing_and_white_fringe_keep_white_background():
    assert_background(create_logo("white", outline="black"), "white")
    assert_background(create_logo("red", outline="white"), "white")


JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True}]


def encode_noise_jpeg(options):
    noise = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    return encode_image(Image.fromarray(noise), "JPEG", **options)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize("ending", [b"", b"\xff", bytes(3)])
def test_jpeg_without_end_marker_is_decoded(options, ending):
    data = encode_noise_jpeg(options)
    assert_decodes_to(data[:-2] + ending, decode_image(data, Limits()), tolerance=0)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_jpeg_without_last_scan_data_is_rejected(options):
    data = encode_noise_jpeg(options)
    marker_offsets = [match.start() for match in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", data)]
    for length in [*marker_offsets, *range(len(data) - 200, len(data) - 8, 7)]:
        with pytest.raises(InputError, match=r"^image: "):
            decode_image(data[:length], Limits())


def test_truncation_of_large_progressive_jpeg_is_detected():
    noise = Image.effect_noise((512, 512), 60).resize((4096, 4096), Image.Resampling.BILINEAR)
    data = encode_image(noise, "JPEG", progressive=True)
    with pytest.raises(InputError, match="truncated"):
        decode_image(data[:-2000], Limits())


@pytest.mark.parametrize(
    ("data", "format_name"),
    [(b'<?xml version="1.0"?>\n<svg/>', "SVG"), (encode_image(RGB_IMAGE, "PDF"), "PDF")],
    ids=["SVG", "PDF"],
)
def test_unsupported_format_is_named(data, format_name):
    with pytest.raises(InputError, match=f"format is {format_name}"):
        decode_image(data, Limits())
