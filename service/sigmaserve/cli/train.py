"""The command `sigmaserve train`."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
from pydantic import Field

from sigmafuse.bundle.method import Method, Prompts, Uncertainty
from sigmafuse.core.errors import SigmafuseError
from sigmafuse.core.results import Task
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.data.options import ManifestOptions
from sigmafuse.training.config import Hyperparameters
from sigmafuse.training.options import DEFAULT_TIME_LIMIT, FinetuneChoice, TrainingOptions
from sigmaserve.cli.command import SettingsCommand
from sigmaserve.cli.options import CacheSettings, ErrorRateSettings, ManifestSettings
from sigmaserve.settings import CommandSettings, PrecisionSettings

if TYPE_CHECKING:
    from sigmafuse.scoring.audit import Audit

_ENCODER_SOURCE_HELP = "Pass NAME or NAME@REVISION on Hugging Face, or a local directory."
_DEFAULT_METHOD = Method()


class EncoderSettings(CommandSettings):
    help_section = "Encoders"

    image_encoder: str | None = Field(
        None, description=f"Encode images with this SigLIP model. {_ENCODER_SOURCE_HELP}"
    )
    text_encoder: str | None = Field(
        None, description=f"Encode text with this sentence encoder. {_ENCODER_SOURCE_HELP}"
    )
    audio_encoder: str | None = Field(
        None, description=f"Encode audio with this Whisper model. {_ENCODER_SOURCE_HELP}"
    )
    video_encoder: str | None = Field(
        None, description=f"Encode video frames with this SigLIP model. {_ENCODER_SOURCE_HELP}"
    )
    frame_size: int | None = Field(
        None,
        ge=1,
        description="Resize video frames to this many pixels per side. The default is half the "
        "encoder's image size.",
    )


class TrainSettings(
    EncoderSettings, PrecisionSettings, ManifestSettings, CacheSettings, ErrorRateSettings
):
    positional_fields = ("manifests",)

    manifests: list[Path] = Field(
        description="Read labeled rows from these CSV, TSV, JSON, Parquet or .xlsx tables, or from "
        "directories with one subdirectory for each label."
    )
    out: Path = Field(description="Write the bundle to this directory.")
    name: str | None = Field(
        None, description="Give the model this name. The default is the name of the directory."
    )
    task: Task | None = Field(
        None,
        description="Predict one label or any number of labels per sample. The default is "
        "multi-label if any row has several labels.",
    )
    corrupted_rows: int = Field(
        TrainingOptions.corrupted_rows,
        ge=8,
        description="Learn a custom encoder's sigma from corrupted copies of this many rows. Half "
        "as many corrupted copies teach the model when to distrust a modality.",
    )
    finetune: FinetuneChoice = Field(
        TrainingOptions.finetune,
        description="Also train the top layers of the image and text encoders. With auto, they are "
        "trained if --time-limit allows, and kept if the validation rows show a gain.",
    )
    time_limit: float | None = Field(
        None,
        gt=0,
        description="Skip or shorten fine-tuning so that training takes about this many seconds at "
        f"most. The other stages always finish. The default is {DEFAULT_TIME_LIMIT}, or no limit "
        "with --finetune on.",
    )
    prompts: Prompts = Field(
        _DEFAULT_METHOD.prompts,
        description="Use this prompt method in the attention layers. See docs/model.md.",
    )
    uncertainty: Uncertainty = Field(
        _DEFAULT_METHOD.uncertainty,
        description="Use this uncertainty method. See docs/model.md.",
    )
    seed: int = Field(
        TrainingOptions.seed, ge=0, description="Seed the splits and the training with this value."
    )

    def to_training_options(self, hyperparameters: Hyperparameters) -> TrainingOptions:
        return TrainingOptions(
            name=self.name,
            task=self.task,
            manifest=self.to_manifest_options(),
            method=Method(prompts=self.prompts, uncertainty=self.uncertainty),
            error_rate=self.error_rate,
            encoders={
                "image": self.image_encoder,
                "text": self.text_encoder,
                "audio": self.audio_encoder,
                "video": self.video_encoder,
            },
            frame_size=self.frame_size,
            corrupted_rows=self.corrupted_rows,
            finetune=self.finetune,
            time_limit=self.time_limit,
            cache_gb=self.cache_gb,
            seed=self.seed,
            backend=self.backend,
            device=self.device,
            precision=self.precision,
            hyperparameters=hyperparameters,
        )


@click.command(
    "train",
    SettingsCommand,
    settings_class=TrainSettings,
    examples=[
        "sigmaserve train manifest.csv --out my-model",
        "sigmaserve train shop.csv --label-column kind --text-column title --out my-model",
        "sigmaserve train manifest.csv scored.csv --out my-model --error-rate 0.05",
    ],
)
@click.pass_obj
def run_train(hyperparameters: Hyperparameters | None, settings: TrainSettings) -> None:
    """Train a model on labeled tables, and write a bundle to serve.

    A table has the column `label`, and any of `image`, `text`, `audio` and `video`.
    """
    from sigmafuse.training.train import train
    from sigmaserve.cli.tables import print_acceptance, print_audit, print_components, print_scores

    options = settings.to_training_options(hyperparameters or Hyperparameters())
    # A manifest may be moved or edited while the model trains, so it is not read afterwards.
    audits = _measure_audits(settings.manifests, options.manifest)
    report = train(settings.manifests, settings.out, options)
    print(f"Encoded {report.encoded:,} inputs that were not in the cache.")
    print(f"Serve the model with: sigmaserve serve {shlex.quote(str(settings.out))}")
    subsets = enumerate_subsets(list(report.metadata.modalities))
    scores = {subset: report.scores.get(subset) for subset in subsets}
    print_components(report.metadata.task, report.metadata.components)
    print_scores(report.metadata.task, scores, report.calibration.subsets)
    print_acceptance(report.calibration)
    for path, audit in audits.items():
        print_audit(path, audit)


def _measure_audits(paths: Sequence[Path], options: ManifestOptions) -> dict[Path, "Audit"]:
    """Return the audit of each manifest that has labeled audit rows."""
    from sigmafuse.data.manifest import Manifest
    from sigmafuse.scoring.audit import measure_audit

    audits = {}
    for path in paths:
        with suppress(SigmafuseError):  # training reports an invalid manifest, with row numbers
            audit = measure_audit(Manifest(path, options))
            if audit.labeled_row_count:
                audits[path] = audit
    return audits
