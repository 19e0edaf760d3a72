"""Image corruptions. For a fixed seed, a higher severity extends the corruption of a lower one."""

import io
from types import MappingProxyType

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from sigmafuse.core.arrays import Array
from sigmafuse.modalities.base import Corruptor, choose_half
from sigmafuse.modalities.image.processor import ImageProcessor

_BLOCKS_PER_SIDE = (4, 5, 7, 8, 14)
_MAX_NOISE_STD = 160.0  # in 8-bit levels
_MAX_BLUR_STD = 0.07  # as a fraction of the shorter side
_JPEG_QUALITIES = (50, 2)  # as the severity approaches 0, and at severity 1


def mask_blocks(image: Image.Image, severity: float, rng: np.random.Generator) -> Image.Image:
    """Fill a fraction `severity` of the image's blocks with one solid color."""
    grid_size = int(rng.choice(_BLOCKS_PER_SIDE))
    block_ranks = rng.permutation(grid_size**2).reshape(grid_size, grid_size)
    block_mask = block_ranks < round(severity * grid_size * grid_size)
    # The color varies, so that a sigma head cannot learn one color as "masked".
    colors = [
        (0, 0, 0),
        (128, 128, 128),
        (255, 255, 255),
        tuple(rng.integers(256, size=3).tolist()),
    ]
    fill = Image.new("RGB", image.size, colors[rng.integers(len(colors))])
    pixel_mask = Image.fromarray(block_mask).resize(image.size, Image.Resampling.NEAREST)
    return Image.composite(fill, image, pixel_mask)


def add_noise(image: Image.Image, severity: float, rng: np.random.Generator) -> Image.Image:
    """Add Gaussian noise to every pixel."""
    pixels = np.asarray(image, dtype=np.float32)
    pixels += severity * _MAX_NOISE_STD * rng.standard_normal(pixels.shape, dtype=np.float32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def apply_blur(image: Image.Image, severity: float, rng: np.random.Generator) -> Image.Image:
    """Apply a Gaussian blur to the entire image."""
    return image.filter(ImageFilter.GaussianBlur(severity * _MAX_BLUR_STD * min(image.size)))


def reduce_resolution(image: Image.Image, severity: float, rng: np.random.Generator) -> Image.Image:
    """Downsample the image, quantize its levels, and upsample it to its original size."""
    size = [max(1, round(side / 12**severity)) for side in image.size]
    step_size = 1 + 64 * severity * rng.uniform()
    downsampled = image.resize((size[0], size[1]))
    quantized = downsampled.point(lambda level: round(level / step_size) * step_size)
    return quantized.resize(image.size, Image.Resampling.NEAREST)


def compress_as_jpeg(image: Image.Image, severity: float, rng: np.random.Generator) -> Image.Image:
    """Encode the image as a low-quality JPEG, and decode it again."""
    if not severity:
        return image
    max_quality, min_quality = _JPEG_QUALITIES
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=round(max_quality * (min_quality / max_quality) ** severity))
    return Image.open(buffer).convert("RGB")


def apply_local_blur(image: Image.Image, severity: float, rng: np.random.Generator) -> Image.Image:
    """Blur a random rectangle that covers a fraction `severity` of the image."""
    size = np.multiply(image.size, severity**0.5)
    corner = rng.uniform(size=2) * (image.size - size)
    left, top, right, bottom = np.round([*corner, *(corner + size)]).astype(int).tolist()
    corrupted = image.copy()
    corrupted.paste(apply_blur(image, 0.5, rng).crop((left, top, right, bottom)), (left, top))
    return corrupted


def draw_scratches(image: Image.Image, severity: float, rng: np.random.Generator) -> Image.Image:
    """Draw thin black and white lines between random points."""
    corrupted = image.copy()
    draw = ImageDraw.Draw(corrupted)
    for index in range(round(severity * min(image.size))):
        endpoints = rng.uniform(-0.2, 1.2, (2, 2)) * image.size
        draw.line(endpoints.ravel().tolist(), ("black", "white")[index % 2])
    return corrupted


class ImageCorruptor(Corruptor[Image.Image]):
    training_corruptions = MappingProxyType(
        {"mask": mask_blocks, "noise": add_noise, "blur": apply_blur, "coarsen": reduce_resolution}
    )
    held_out_corruptions = MappingProxyType(
        {"JPEG": compress_as_jpeg, "local blur": apply_local_blur, "scratches": draw_scratches}
    )
    _processor: ImageProcessor

    def corrupt(
        self, content: Image.Image, kind: str, severity: float, rng: np.random.Generator
    ) -> Image.Image:
        # Noise that is added before resizing would average out in a large image.
        return super().corrupt(self._processor.resize(content), kind, severity, rng)

    def degrade(self, content: Image.Image, severity: float) -> Image.Image:
        degraded = super().degrade(content, severity).resize(content.size)
        degraded.info = content.info
        return degraded

    def corrupt_half(
        self, content: Image.Image, kind: str, rng: np.random.Generator
    ) -> tuple[Image.Image, Array]:
        image, grid_size = self._processor.resize(content), self._processor.grid_size
        columns = np.tile(choose_half(grid_size, rng), (grid_size, 1))
        patch_mask = np.rot90(columns, int(rng.integers(2)))
        pixel_mask = Image.fromarray(patch_mask).resize(image.size, Image.Resampling.NEAREST)
        corrupted = Image.composite(self.corrupt(image, kind, 1.0, rng), image, pixel_mask)
        return corrupted, patch_mask.ravel()
