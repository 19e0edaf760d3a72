"""The commands `sigmaserve calibrate` and `sigmaserve evaluate`, which use held-out rows."""

import shlex
from pathlib import Path

import click
from pydantic import Field

from sigmafuse.core.results import Task
from sigmafuse.inference.options import BUILT_IN
from sigmafuse.training.options import EVALUATED_CORRUPTED_ROWS, HeldOutOptions
from sigmaserve.cli.command import SettingsCommand
from sigmaserve.cli.options import CacheSettings, ErrorRateSettings, ManifestSettings
from sigmaserve.settings import DeviceSettings, LabelList, PrecisionSettings


class HeldOutSettings(CacheSettings, DeviceSettings, ManifestSettings):
    help_section = "Built-in model"
    positional_fields = ("bundle", "manifest")

    bundle: Path = Field(description=f"Load this bundle directory, or the `{BUILT_IN}` model.")
    manifest: Path = Field(
        description="Read labeled rows from this table or directory, as `train` does."
    )
    labels: LabelList = Field(
        [],
        description="Name the positions of multi-hot label vectors with these comma-separated "
        "labels. The built-in model chooses among them, or else among the manifest's labels.",
    )
    task: Task | None = Field(
        None,
        description="Predict one label or any number of labels per sample. The default is "
        "multi-label if any row has several labels.",
    )

    def to_held_out_options(self) -> HeldOutOptions:
        return HeldOutOptions(
            manifest=self.to_manifest_options(),
            labels=self.labels,
            task=self.task,
            cache_gb=self.cache_gb,
            backend=self.backend,
            device=self.device,
        )


class CalibrateSettings(HeldOutSettings, ErrorRateSettings):
    out: Path | None = Field(
        None, description="Write a new bundle to this directory. By default, BUNDLE is updated."
    )


class EvaluateSettings(HeldOutSettings, PrecisionSettings):
    out: Path = Field(description="Write report.html and metrics.json to this directory.")
    corrupted_rows: int = Field(
        EVALUATED_CORRUPTED_ROWS,
        ge=0,
        description="Apply each kind of corruption to this many rows. With 0, the evaluation is "
        "fastest.",
    )


@click.command(
    "calibrate",
    SettingsCommand,
    settings_class=CalibrateSettings,
    examples=[
        "sigmaserve calibrate my-model manifest.csv --error-rate 0.05",
        "sigmaserve calibrate built-in rows.csv --out my-model",
    ],
)
def run_calibrate(settings: CalibrateSettings) -> None:
    """Recalibrate a model on labeled rows, without retraining it.

    This refits the probabilities, the prediction sets and the review thresholds.
    """
    from sigmafuse.builtin.resolve import resolve_bundle
    from sigmafuse.training.recalibrate import calibrate
    from sigmaserve.cli.tables import print_acceptance

    calibration = calibrate(
        resolve_bundle(settings.bundle),
        settings.manifest,
        settings.out,
        settings.to_held_out_options(),
        settings.error_rate,
    )
    bundle_directory = settings.out or settings.bundle
    print(f"Serve the model with: sigmaserve serve {shlex.quote(str(bundle_directory))}")
    print_acceptance(calibration)


@click.command(
    "evaluate",
    SettingsCommand,
    settings_class=EvaluateSettings,
    examples=[
        "sigmaserve evaluate my-model manifest.csv --out report",
        "sigmaserve evaluate built-in rows.csv --out report --corrupted-rows 0",
    ],
)
def run_evaluate(settings: EvaluateSettings) -> None:
    """Evaluate a model on held-out rows, and write a report."""
    from sigmafuse.builtin.resolve import resolve_bundle
    from sigmafuse.evaluation.evaluate import REPORT_FILE, evaluate
    from sigmaserve.cli.tables import print_scores

    metrics = evaluate(
        resolve_bundle(settings.bundle),
        settings.manifest,
        settings.out,
        settings.to_held_out_options(),
        settings.corrupted_rows,
        settings.precision,
    )
    calibrated_subsets = [subset for subset, scores in metrics.subsets.items() if scores.calibrated]
    print_scores(metrics.model.task, metrics.subsets, calibrated_subsets)
    print(f"Wrote the report to {settings.out / REPORT_FILE}")
