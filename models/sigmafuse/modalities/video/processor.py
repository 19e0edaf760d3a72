"""Resizes a clip's frames to the frame size."""

from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.core.errors import EncoderError
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec, Processor
from sigmafuse.modalities.image.processor import ImageProcessor
from sigmafuse.modalities.video.decode import Clip


class VideoProcessor(Processor[Clip]):
    def __init__(self, spec: EncoderSpec) -> None:
        self.frame_processor = _FrameProcessor(spec)

    def process(self, content: Clip) -> EncoderInputs:
        frames = [self.frame_processor.process(frame) for frame in content.frames]
        return EncoderInputs(
            chunks=[frame.chunks[0] for frame in frames],
            shape=[len(frames), *frames[0].shape],
            positions=content.frame_indices,
            times=content.times,
        )


class _FrameProcessor(ImageProcessor):
    @staticmethod
    def _get_image_size(config: GraphConfig, spec: EncoderSpec) -> int:
        return get_frame_size(config, spec)


def get_frame_size(config: GraphConfig, spec: EncoderSpec) -> int:
    """Return a frame's side in pixels, which by default is half the encoder's image size."""
    image_size, patch_size = config["model"]["image_size"], config["model"]["patch_size"]
    default_size = patch_size * max(2, image_size // patch_size // 2)
    frame_size: int = spec.settings.get("frame_size") or default_size
    if frame_size % patch_size or not 2 * patch_size <= frame_size <= image_size:
        raise EncoderError(
            f"--frame-size is {frame_size}, but must be a multiple of {patch_size}, "
            f"from {2 * patch_size} to {image_size}"
        )
    return frame_size
