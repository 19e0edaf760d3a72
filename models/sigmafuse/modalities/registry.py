"""The supported modalities, in the order that subset keys use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from sigmafuse.core.limits import Limits
from sigmafuse.core.results import TokenValues
from sigmafuse.modalities.audio.corruptions import AudioCorruptor
from sigmafuse.modalities.audio.decode import decode_audio
from sigmafuse.modalities.audio.heatmap import draw_audio_heatmap
from sigmafuse.modalities.audio.pooler import AudioPooler
from sigmafuse.modalities.audio.processor import AudioProcessor
from sigmafuse.modalities.base import Corruptor, EncoderInputs, Pooler, Processor, RawInput
from sigmafuse.modalities.image.corruptions import ImageCorruptor
from sigmafuse.modalities.image.decode import decode_image
from sigmafuse.modalities.image.heatmap import draw_image_heatmap
from sigmafuse.modalities.image.pooler import ImagePooler
from sigmafuse.modalities.image.processor import ImageProcessor
from sigmafuse.modalities.occlusion import (
    Occlusion,
    occlude_audio,
    occlude_image,
    occlude_text,
    occlude_video,
)
from sigmafuse.modalities.rendering import ColorScale
from sigmafuse.modalities.synthetic import (
    create_synthetic_audio,
    create_synthetic_image,
    create_synthetic_text,
    create_synthetic_video,
)
from sigmafuse.modalities.text.corruptions import TextCorruptor
from sigmafuse.modalities.text.decode import decode_text
from sigmafuse.modalities.text.heatmap import draw_text_heatmap
from sigmafuse.modalities.text.pooler import TextPooler
from sigmafuse.modalities.text.processor import TextProcessor
from sigmafuse.modalities.video.corruptions import VideoCorruptor
from sigmafuse.modalities.video.decode import decode_video
from sigmafuse.modalities.video.heatmap import draw_video_heatmap
from sigmafuse.modalities.video.pooler import VideoPooler
from sigmafuse.modalities.video.processor import VideoProcessor

_SIGLIP = "google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
_MINILM = (
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    "@e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
)
_WHISPER = "openai/whisper-tiny@169d4a4341b33bc18d8881c4b69c2e104e1cc0af"


@dataclass(frozen=True)
class Modality:
    """The parts that implement one modality."""

    is_file: bool  # whether it arrives as the bytes of a file, rather than as a string
    default_encoder: str  # NAME@REVISION on Hugging Face
    decoder: Callable[[Any, Limits], Any]  # called through `decode_input`
    processor_class: type[Processor[Any]]
    pooler_class: type[Pooler]
    corruptor_class: type[Corruptor[Any]]
    occlude: Callable[[EncoderInputs], Iterable[Occlusion]]
    draw_heatmap: Callable[[Any, TokenValues, ColorScale], Image.Image]
    create_synthetic_input: Callable[[np.random.Generator], RawInput]
    supports_int8: bool = True


MODALITIES = {
    "image": Modality(
        is_file=True,
        default_encoder=_SIGLIP,
        decoder=decode_image,
        processor_class=ImageProcessor,
        pooler_class=ImagePooler,
        corruptor_class=ImageCorruptor,
        occlude=occlude_image,
        draw_heatmap=draw_image_heatmap,
        create_synthetic_input=create_synthetic_image,
    ),
    "text": Modality(
        is_file=False,
        default_encoder=_MINILM,
        decoder=decode_text,
        processor_class=TextProcessor,
        pooler_class=TextPooler,
        corruptor_class=TextCorruptor,
        occlude=occlude_text,
        draw_heatmap=draw_text_heatmap,
        create_synthetic_input=create_synthetic_text,
    ),
    "audio": Modality(
        is_file=True,
        default_encoder=_WHISPER,
        decoder=decode_audio,
        processor_class=AudioProcessor,
        pooler_class=AudioPooler,
        corruptor_class=AudioCorruptor,
        occlude=occlude_audio,
        draw_heatmap=draw_audio_heatmap,
        create_synthetic_input=create_synthetic_audio,
        supports_int8=False,  # attention and convolutions dominate its cost
    ),
    "video": Modality(
        is_file=True,
        default_encoder=_SIGLIP,
        decoder=decode_video,
        processor_class=VideoProcessor,
        pooler_class=VideoPooler,
        corruptor_class=VideoCorruptor,
        occlude=occlude_video,
        draw_heatmap=draw_video_heatmap,
        create_synthetic_input=create_synthetic_video,
    ),
}
