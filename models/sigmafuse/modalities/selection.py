"""The rule for which of a sample's inputs a model uses. Requests and tables share it."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModalitySelector:
    modalities: Sequence[str]  # those for which the model has an encoder
    video_sound: bool = True

    @property
    def restriction(self) -> str:
        """The reason to give for an input that is not selected."""
        return f"this model takes only {', '.join(self.modalities)}"

    def uses_sound_track(self, names: Collection[str]) -> bool:
        """Return whether the video's sound track is the audio of a sample that has `names`."""
        has_only_video = "video" in names and "audio" not in names
        return self.video_sound and has_only_video and "audio" in self.modalities

    def select_inputs(self, names: Collection[str]) -> list[str]:
        """Return those of a sample's inputs `names` that the model uses."""
        return [
            name
            for name in names
            if name in self.modalities or (name == "video" and self.uses_sound_track(names))
        ]

    def select_columns(self, names: Collection[str]) -> list[str]:
        """Return those of a table's modalities `names` that a row can use, and log the others."""
        selected = [name for name in names if self.select_inputs([name])]
        if selected and (ignored := [name for name in names if name not in selected]):
            logger.warning("ignoring %s, since %s", " and ".join(ignored), self.restriction)
        return selected
