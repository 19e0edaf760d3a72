"""The option groups of the commands that read a table."""

from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, Field

from sigmafuse.data.options import ManifestOptions
from sigmafuse.training.options import TrainingOptions
from sigmaserve.settings import CommandSettings, InputSettings, LabelList


def _check_fraction(value: float) -> float:
    if not 0 < value < 1:
        raise ValueError("Input should be a fraction between 0 and 1, such as 0.05 for 5%")
    return value


OpenFraction = Annotated[float, AfterValidator(_check_fraction)]  # 0 and 1 are excluded


def _check_encoding(name: str) -> str:
    try:
        "text".encode(name)
    except (LookupError, UnicodeError):
        raise ValueError("Input should be a text encoding, such as cp1252 or shift_jis") from None
    return name


class TableSettings(CommandSettings):
    help_section = "Table format"

    labels: LabelList = Field(
        [],
        description="Name the positions of multi-hot label vectors, or the columns of zeros and "
        "ones, with these comma-separated labels.",
    )
    label_separator: str | None = Field(
        None, min_length=1, description="Split each label cell at this text, as well as at `|`."
    )
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = Field(
        None, description="Decode tables that are not UTF-8 with this encoding, such as cp1252."
    )

    def to_manifest_options(self) -> ManifestOptions:
        return ManifestOptions(
            labels=self.labels, label_separator=self.label_separator, encoding=self.encoding
        )


class ManifestSettings(TableSettings, InputSettings):
    help_section = "Columns"

    label_column: str | None = Field(None, description="Read the labels from this column.")
    image_column: str | None = Field(None, description="Read the image paths from this column.")
    text_column: list[str] = Field(
        [], description="Read the text from this column. Repeat the option to join several columns."
    )
    audio_column: str | None = Field(None, description="Read the audio paths from this column.")
    video_column: str | None = Field(None, description="Read the video paths from this column.")
    group_column: str | None = Field(None, description="Read each row's group from this column.")
    split_column: str | None = Field(None, description="Read each row's split from this column.")

    def to_manifest_options(self) -> ManifestOptions:
        column_by_role = {
            "label": self.label_column,
            "image": self.image_column,
            "audio": self.audio_column,
            "video": self.video_column,
            "group": self.group_column,
            "split": self.split_column,
        }
        columns = {role: [column] for role, column in column_by_role.items() if column}
        return replace(
            super().to_manifest_options(),
            columns=columns | {"text": self.text_column},
            video_sound=self.video_sound,
            limits=self.limits,
        )


class CacheSettings(CommandSettings):
    cache_gb: float = Field(
        TrainingOptions.cache_gb,
        ge=0,
        description="Limit the disk cache of encoder outputs to this many gigabytes.",
    )

    @classmethod
    def has_variable(cls, field_name: str) -> bool:
        return field_name == "cache_gb" or super().has_variable(field_name)


class ErrorRateSettings(CommandSettings):
    error_rate: OpenFraction | None = Field(
        None,
        description="Set the maximum error rate among predictions that are accepted without "
        "review, between 0 and 1. The default is the existing bundle's rate, or 0.1 for a new "
        "model.",
    )
