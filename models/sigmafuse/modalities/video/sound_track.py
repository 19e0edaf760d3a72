"""Decodes a video's sound track, for use as the sample's audio."""

from sigmafuse.core.limits import Limits
from sigmafuse.modalities.audio.decode import Waveform, decode_waveform


def decode_sound_track(video: bytes, limits: Limits) -> Waveform | None:
    """Return `None` if the video has no sound track, or only a silent one."""
    waveform = decode_waveform(video, "video", limits)
    return None if waveform is None or waveform.is_silent else waveform
