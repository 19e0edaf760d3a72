"""Resizes an image to its encoder's input size."""

import numpy as np
from PIL import Image

from sigmafuse.bundle.graph_files import GraphConfig, read_graph_config
from sigmafuse.core.results import Notice
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec, Processor
from sigmafuse.modalities.image.decode import HAS_MORE_FRAMES

_FIRST_FRAME_ONLY = Notice(code="first_frame_only", message="Only the first frame was read.")


class ImageProcessor(Processor[Image.Image]):
    def __init__(self, spec: EncoderSpec) -> None:
        config = read_graph_config(spec.directory)
        self.image_size = self._get_image_size(config, spec)
        self.grid_size: int = self.image_size // config["model"]["patch_size"]
        self._resampling = Image.Resampling(config["resample"])

    def process(self, content: Image.Image) -> EncoderInputs:
        return EncoderInputs(
            chunks=[{"pixels": np.asarray(self.resize(content))}],
            shape=[self.grid_size] * 2,
            warnings=[_FIRST_FRAME_ONLY] if content.info.get(HAS_MORE_FRAMES) else [],
        )

    def resize(self, image: Image.Image) -> Image.Image:
        return image.resize((self.image_size, self.image_size), self._resampling)

    @staticmethod
    def _get_image_size(config: GraphConfig, spec: EncoderSpec) -> int:
        return int(config["model"]["image_size"])
