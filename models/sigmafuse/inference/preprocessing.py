"""Converts a sample's raw inputs to encoder inputs. It loads tokenizers, but no weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from sigmafuse.core.errors import InputError
from sigmafuse.core.limits import Limits
from sigmafuse.core.results import Notice
from sigmafuse.engine.sharing import ResourcePool
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec, RawInput
from sigmafuse.modalities.decoding import check_input, decode_input, is_missing
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.modalities.selection import ModalitySelector
from sigmafuse.modalities.video.sound_track import decode_sound_track

_AUDIO_FROM_VIDEO = Notice(code="audio_from_video", message="The video's sound track is the audio.")
_VIDEO_SOUND_IGNORED = Notice(
    code="video_sound_ignored", message="The video's sound track was not used."
)
_VIDEO_FRAMES_IGNORED = Notice(
    code="video_frames_ignored", message="This model takes no video, so only its sound was used."
)


@dataclass(frozen=True)
class PreprocessedSample:
    """Both mappings are by modality, in the model's order."""

    contents: dict[str, Any]  # the decoded inputs, which only heatmaps need
    encoder_inputs: dict[str, EncoderInputs]
    warnings: list[Notice]


class Preprocessor:
    def __init__(
        self,
        specs: Mapping[str, EncoderSpec],
        limits: Limits | None = None,
        video_sound: bool = True,
        pool: ResourcePool | None = None,
    ) -> None:
        pool = pool or ResourcePool()
        self.limits = limits or Limits()
        self.selector = ModalitySelector(list(specs), video_sound)
        self.processors = {
            name: pool.get_or_load(
                (name, *spec.settings.items()),
                spec.directory,
                partial(MODALITIES[name].processor_class, spec),
            )
            for name, spec in specs.items()
        }
        self.corruptors = {
            name: MODALITIES[name].corruptor_class(processor)
            for name, processor in self.processors.items()
        }

    def preprocess(
        self,
        inputs: Mapping[str, RawInput | None],
        video_sound: bool | None = None,
        severities: Mapping[str, float] | None = None,
    ) -> PreprocessedSample:
        """Decode `inputs`, and degrade each modality that has an entry in `severities`."""
        selector = self.selector
        if video_sound is not None:
            selector = ModalitySelector(selector.modalities, video_sound)
        contents, warnings = self._decode(inputs, selector)
        for name, severity in (severities or {}).items():
            if severity and name in contents:
                contents[name] = self.corruptors[name].degrade(contents[name], severity)
                message = f"The {name} was degraded on request, to {severity:g} of 1."
                warnings.append(Notice(code="degraded_on_request", message=message))
        encoder_inputs = {name: self.processors[name].process(contents[name]) for name in contents}
        warnings += [notice for entry in encoder_inputs.values() for notice in entry.warnings]
        return PreprocessedSample(contents, encoder_inputs, warnings)

    def _decode(
        self, inputs: Mapping[str, RawInput | None], selector: ModalitySelector
    ) -> tuple[dict[str, Any], list[Notice]]:
        present = {name: raw for name, raw in inputs.items() if raw and not is_missing(raw)}
        self._check_inputs(present, selector)
        contents = {
            name: decode_input(name, present[name], self.limits)
            for name in selector.modalities
            if name in present
        }
        if not isinstance(video := present.get("video"), bytes):
            return contents, []
        uses_sound_track, has_frames = selector.uses_sound_track(present), "video" in contents
        if uses_sound_track and (waveform := decode_sound_track(video, self.limits)):
            contents["audio"] = waveform
            ordered = {name: contents[name] for name in selector.modalities if name in contents}
            return ordered, [_AUDIO_FROM_VIDEO, *([] if has_frames else [_VIDEO_FRAMES_IGNORED])]
        if not has_frames:
            raise InputError("video", f"it has no sound, and {selector.restriction}")
        is_ignored = selector.video_sound and not uses_sound_track and contents["video"].has_sound
        return contents, [_VIDEO_SOUND_IGNORED] if is_ignored else []

    def _check_inputs(self, inputs: Mapping[str, RawInput], selector: ModalitySelector) -> None:
        """Check every input before any of them is decoded."""
        if not inputs:
            field = ", ".join(selector.modalities)
            raise InputError(field, "no modality was sent; send at least one")
        selected = selector.select_inputs(inputs)
        for name, raw in inputs.items():
            if name not in selected:
                raise InputError(name, selector.restriction)
            check_input(name, raw, self.limits)
