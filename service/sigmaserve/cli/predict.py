"""The commands `sigmaserve predict` and `sigmaserve audit`."""

import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
from pydantic import Field

from sigmafuse.core.errors import ManifestError, SigmafuseError
from sigmafuse.data.scored import Queue
from sigmafuse.uncertainty.conformal import DEFAULT_COVERAGE
from sigmaserve.cli.command import SettingsCommand
from sigmaserve.cli.options import ManifestSettings, OpenFraction, TableSettings
from sigmaserve.settings import LabelList, ModelSettings

_DEFAULT_LABEL_COLUMN = "label"


class PredictSettings(ManifestSettings, ModelSettings):
    positional_fields = ("manifest",)

    manifest: Path = Field(
        description="Read samples from this table or directory, as `train` does. It needs no "
        "labels."
    )
    out: Path = Field(description="Write the predictions to this .csv or .jsonl file.")
    model: Path | None = Field(
        None,
        description="Load this bundle directory, which `train` wrote. The default is the built-in "
        "model.",
    )
    coverage: OpenFraction = Field(
        DEFAULT_COVERAGE,
        description="Set the probability that a prediction set contains the true label, between 0 "
        "and 1.",
    )
    audit_share: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Select this fraction of the accepted rows for a manual audit. The default is "
        "0.1, up to about 300 rows.",
    )
    overwrite: bool = Field(False, description="Replace the output file if it exists.")
    # `predict` copies multi-hot vectors unchanged, so `--labels` only configures the model.
    labels: LabelList = Field([], description=ModelSettings.model_fields["labels"].description)


class AuditSettings(TableSettings):
    positional_fields = ("scored",)

    scored: Path = Field(
        description="Read this output table of `predict`, whose audit rows have been labeled."
    )
    label_column: str = Field(
        _DEFAULT_LABEL_COLUMN, description="Read the labels from this column."
    )


@click.command(
    "predict",
    SettingsCommand,
    settings_class=PredictSettings,
    examples=[
        "sigmaserve predict --model my-model new.csv --out scored.csv",
        "sigmaserve predict reviews.csv --text-column body --labels praise,complaint "
        "--out scored.jsonl",
    ],
)
def run_predict(settings: PredictSettings) -> None:
    """Predict every row of a table, without a server.

    To resume after an interruption, run the same command again.
    """
    from sigmafuse.builtin.resolve import open_predictor
    from sigmafuse.scoring.score_table import score_table

    output_path = settings.out
    progress = score_table(
        settings.manifest,
        output_path,
        partial(open_predictor, settings.model, settings.to_model_options()),
        settings.to_manifest_options(),
        coverage=settings.coverage,
        audit_fraction=settings.audit_share,
        overwrite=settings.overwrite,
    )
    row_counts = progress.queues
    if row_counts[Queue.ERROR] == row_counts.total():
        raise SigmafuseError(
            f"every row failed, and {output_path} lists the errors; the first is in "
            f"{progress.first_error}"
        )
    audit_count = row_counts[Queue.AUDIT]
    accepted_count = row_counts[Queue.SKIP] + audit_count
    print(f"Wrote {row_counts.total():,} rows to {output_path}:")
    print(f"  {accepted_count:,} were accepted, and {audit_count:,} of those were drawn for audit.")
    print(f"  {row_counts[Queue.REVIEW]:,} need review.")
    if progress.first_error:
        print(f"  {row_counts[Queue.ERROR]:,} failed. The first error is in {progress.first_error}")
    label_column = settings.label_column or _DEFAULT_LABEL_COLUMN
    print(f"Sort by `queue`, and fill in `{label_column}` where `queue` is audit or review.")
    if audit_count:
        arguments = [str(output_path)]
        if label_column != _DEFAULT_LABEL_COLUMN:
            arguments += ["--label-column", label_column]
        print(f"Then measure the error rate with: sigmaserve audit {shlex.join(arguments)}")


@click.command(
    "audit", SettingsCommand, settings_class=AuditSettings, examples=["sigmaserve audit scored.csv"]
)
def run_audit(settings: AuditSettings) -> None:
    """Measure the error rate among accepted predictions."""
    from sigmafuse.data.manifest import Manifest
    from sigmafuse.scoring.audit import measure_audit
    from sigmaserve.cli.tables import print_audit

    options = replace(settings.to_manifest_options(), columns={"label": [settings.label_column]})
    audit = measure_audit(Manifest(settings.scored, options))
    if not audit.labeled_row_count:
        raise ManifestError(
            f"{settings.scored} has no row whose `queue` is audit and whose "
            f"`{settings.label_column}` is filled"
        )
    print_audit(settings.scored, audit)
