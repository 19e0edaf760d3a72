"""Size limits for one sample, which are checked before expensive decoding or inference."""

from pydantic import BaseModel, ConfigDict, PositiveInt


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True)

    max_file_bytes: PositiveInt = 256 * 2**20
    max_image_pixels: PositiveInt = 128_000_000  # also applies to each video frame
    max_seconds: PositiveInt = 1800
    max_video_pixels: PositiveInt = 40_000_000_000  # total decoded to reach the sampled frames
    max_text_characters: PositiveInt = 100_000
    max_labels: PositiveInt = 1000
