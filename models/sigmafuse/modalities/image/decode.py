"""Decodes an image file as a viewer displays it: upright, in sRGB and opaque."""

import io
from contextlib import suppress

import pillow_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from sigmafuse.core.errors import InputError, SigmafuseError, TooLargeError
from sigmafuse.core.limits import Limits
from sigmafuse.core.memory import reserve_memory
from sigmafuse.modalities.image.background import composite_over_background
from sigmafuse.modalities.image.jpeg import append_end_marker
from sigmafuse.modalities.image.levels import convert_to_8_bits
from sigmafuse.modalities.signatures import append_format_name

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF")
HAS_MORE_FRAMES = "has_more_frames"  # a key of the decoded image's `info`
# An image is downsampled by an integer factor that leaves its shorter side at least this long,
# which is enough for any supported encoder and for a heatmap.
_TARGET_SHORT_SIDE_PIXELS = 512
# The longer side is downsampled separately, so that a narrow image is not copied at full size.
_TARGET_LONG_SIDE_PIXELS = 4096
# Decoders allocate per row and per column, which the pixel limit does not bound.
_MAX_SIDE_PIXELS = 1_000_000
_PILLOW_FORMATS = [name for name in IMAGE_FORMATS if name != "HEIF"]


def decode_image(data: bytes, limits: Limits) -> Image.Image:
    max_pixels = limits.max_image_pixels
    try:
        with _open_image(data) as image:
            _check_size(image, max_pixels)
            # The other frames of a camera's MPO file are only previews and depth maps.
            has_more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
            icc_profile = image.info.get("icc_profile")
            # Rebinding `image` frees the full-size pixels before the color conversion.
            image = _load_pixels(image, data)
        decoded = _convert_to_opaque_srgb(image, icc_profile)
    except SigmafuseError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        pillow_limit = Image.MAX_IMAGE_PIXELS or 0
        limit = f"the limit of {max_pixels:,} pixels"
        if pillow_limit < max_pixels:
            limit = f"the limit that PIL.Image.MAX_IMAGE_PIXELS ({pillow_limit:,}) sets"
        raise TooLargeError("image", f"larger than {limit}") from error
    except UnidentifiedImageError:
        cause = f"not a readable {', '.join(IMAGE_FORMATS)} image"
        raise InputError("image", append_format_name(cause, data)) from None
    except Exception as error:  # each of Pillow's decoders has its own exception types
        raise InputError("image", f"the file is damaged or truncated ({error})") from error
    reserve_memory("image", estimate_image_bytes(decoded))
    decoded.info[HAS_MORE_FRAMES] = has_more_frames
    return decoded


def estimate_image_bytes(image: Image.Image) -> int:
    """Pillow stores a color pixel in four bytes."""
    return 4 * image.width * image.height


def _open_image(data: bytes) -> Image.Image:
    """Open HEIF without registering its plugin, which would affect the host application."""
    try:
        return Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        if not pillow_heif.is_supported(data):
            raise
    return pillow_heif.HeifImageFile(io.BytesIO(data))


def _check_size(image: Image.Image, max_pixels: int) -> None:
    size = f"{image.width} x {image.height} pixels"
    if image.width * image.height > max_pixels:
        raise TooLargeError("image", f"{size}; the limit is {max_pixels:,} pixels")
    if max(image.size) > _MAX_SIDE_PIXELS:
        raise TooLargeError("image", f"{size}; the limit for one side is {_MAX_SIDE_PIXELS:,}")


def _load_pixels(image: Image.Image, data: bytes) -> Image.Image:
    """Load `image`, which was opened from `data`. A JPEG may lack its end-of-image marker."""
    try:
        return _load_downsampled(image)
    except OSError:
        if image.format not in ("JPEG", "MPO") or not (completed := append_end_marker(data)):
            raise
    image.close()
    return _load_downsampled(_open_image(completed))


def _load_downsampled(image: Image.Image) -> Image.Image:
    """Return the upright, downsampled pixels in the mode RGB, RGBA, L or CMYK."""
    image.draft(None, (_TARGET_SHORT_SIDE_PIXELS, _TARGET_SHORT_SIDE_PIXELS))
    # Other modes need a conversion, and the decoders of other formats keep their own buffers.
    copy_count = 1 if image.mode in ("RGB", "L") and image.format in ("JPEG", "PNG") else 3
    reserve_memory("image", copy_count * estimate_image_bytes(image))
    image.load()
    with suppress(Exception):  # viewers ignore invalid EXIF data too
        ImageOps.exif_transpose(image, in_place=True)
    image = convert_to_8_bits(image)
    if not image.has_transparency_data and image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    elif image.has_transparency_data and image.mode != "RGBA":
        image = image.convert("RGBA")
    factor = max(1, min(image.size) // _TARGET_SHORT_SIDE_PIXELS)
    x_factor, y_factor = (max(factor, side // _TARGET_LONG_SIDE_PIXELS) for side in image.size)
    return image.reduce((x_factor, y_factor)) if max(x_factor, y_factor) > 1 else image


def _convert_to_opaque_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    """Return a new RGB image without metadata."""
    has_alpha = image.mode == "RGBA"
    colors = _convert_to_srgb(image.convert("RGB") if has_alpha else image, icc_profile)
    if not has_alpha:
        colors.info.clear()
        return colors
    return composite_over_background(colors, image.getchannel("A"))


def _convert_to_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    if icc_profile:
        with suppress(ImageCms.PyCMSError):  # viewers ignore an invalid or mismatched profile too
            source, target = io.BytesIO(icc_profile), ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
    return image.convert("RGB")
