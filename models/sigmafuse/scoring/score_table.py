"""Scores a table and writes the output file, for `sigmaserve predict`."""

import logging
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path

from sigmafuse.core.cpu import limit_blas_threads
from sigmafuse.core.errors import SigmafuseError
from sigmafuse.core.progress import track_progress
from sigmafuse.core.storage import check_writable, compute_digest
from sigmafuse.data.manifest import Manifest
from sigmafuse.data.options import ManifestOptions
from sigmafuse.data.scored import Queue
from sigmafuse.data.table import compute_table_digest
from sigmafuse.inference.predictor import Predictor
from sigmafuse.modalities.text.decode import replace_surrogates
from sigmafuse.scoring.journal import Journal, Progress, open_journal
from sigmafuse.scoring.output_format import OutputFormatter, check_output_suffix
from sigmafuse.scoring.row_scorer import Outcome, RowScorer
from sigmafuse.uncertainty.conformal import DEFAULT_COVERAGE

logger = logging.getLogger(__name__)

_DEFAULT_AUDIT_FRACTION = 0.1
_MAX_DEFAULT_AUDIT_ROWS = 300  # enough to estimate a 10% error rate within 3.5 percentage points


def score_table(
    input_path: Path,
    output_path: Path,
    create_predictor: Callable[[], Predictor],
    options: ManifestOptions,
    *,
    coverage: float = DEFAULT_COVERAGE,
    audit_fraction: float | None = None,
    overwrite: bool = False,
) -> Progress:
    """Write one line for each row of `input_path`, and resume an interrupted run of the same job.

    `create_predictor` is called only after the paths and the table have been validated.
    """
    _check_output_path(output_path, overwrite)
    manifest = Manifest(input_path, options)
    manifest.require_samples()
    if audit_fraction is None:
        row_count = manifest.table.row_count
        audit_fraction = min(_DEFAULT_AUDIT_FRACTION, _MAX_DEFAULT_AUDIT_ROWS / row_count)
    with closing(create_predictor()) as predictor:
        metadata, label_set = predictor.metadata, predictor.label_source.default
        if metadata.label_graph and label_set.labels == metadata.labels:
            logger.info("The built-in model is using its default labels; see --labels and --model")
        scorer = RowScorer(predictor, manifest, coverage)
        model_version = f"{metadata.name}@{predictor.version}"
        formatter = OutputFormatter(
            manifest, output_path, metadata.modalities, label_set, model_version
        )

        table_digest = compute_table_digest(input_path)
        model_key = (
            predictor.version,
            predictor.precision,
            label_set.labels,
            label_set.task,
            coverage,
        )
        job_key = (manifest.base_directory.resolve(), options, audit_fraction, model_key)
        job_digest = compute_digest(table_digest, repr(job_key))
        with (
            open_journal(output_path, job_digest, formatter.format_header()) as journal,
            limit_blas_threads(),
        ):
            _score_remaining_rows(
                manifest, scorer, formatter, journal, table_digest, audit_fraction
            )
    return journal.progress


def _check_output_path(output_path: Path, overwrite: bool) -> None:
    check_output_suffix(output_path)
    check_writable(output_path.parent)
    if output_path.exists() and not (overwrite and output_path.is_file()):
        raise SigmafuseError(
            f"{output_path} exists, and may contain a reviewer's labels; "
            "pass a different --out, or pass --overwrite"
        )


def _score_remaining_rows(
    manifest: Manifest,
    scorer: RowScorer,
    formatter: OutputFormatter,
    journal: Journal,
    table_digest: str,
    audit_fraction: float,
) -> None:
    progress, table = journal.progress, manifest.table
    completed_count = progress.queues.total()
    records = islice(table.read_records(), completed_count, None)
    with closing(scorer.score_records(records)) as scored_records:
        for record, outcome in track_progress(
            scored_records, "Predicting", total=table.row_count, initial=completed_count
        ):
            # The draw is a hash of the row number, so a resumed run samples the same audit rows.
            uniform_draw = int(compute_digest(table_digest, str(record.number)), 16) / 2**128
            queue = _select_queue(outcome, is_audit_sample=uniform_draw < audit_fraction)
            if queue == Queue.ERROR and not progress.first_error:
                progress.first_error = replace_surrogates(f"row {record.number}: {outcome}")
            journal.append_line(formatter.format_line(record, outcome, queue), queue)


def _select_queue(outcome: Outcome, is_audit_sample: bool) -> Queue:
    if isinstance(outcome, str):
        return Queue.ERROR
    if outcome.prediction.needs_review:
        return Queue.REVIEW
    return Queue.AUDIT if is_audit_sample else Queue.SKIP
