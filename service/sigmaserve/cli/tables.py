"""Prints the scores, acceptance rates and audit results that the commands end with."""

from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from sigmafuse.bundle.calibration import Calibration, SubsetCalibration
from sigmafuse.core.formatting import format_percent
from sigmafuse.core.results import Component, Task
from sigmafuse.scoring.audit import CONFIDENCE_LEVEL, Audit
from sigmafuse.uncertainty.learn_then_test import DELTA
from sigmafuse.uncertainty.scores import SubsetScores


def print_scores(
    task: Task,
    scores_by_subset: Mapping[str, SubsetScores | None],
    calibrated_subsets: Container[str],
) -> None:
    """Print one row per subset. A subset without test rows has the scores `None`."""
    accuracy_heading = "accuracy" if task == "single-label" else "label accuracy"
    columns = _create_columns("rows", accuracy_heading, "macro-F1", "log loss")
    table = Table(*columns, "calibrated", title="Scores on the test rows")
    for subset, scores in scores_by_subset.items():
        cells = ["0", "-", "-", "-"]
        if scores:
            values = (scores.accuracy, scores.macro_f1, scores.log_loss)
            cells = [f"{scores.rows:,}", *(f"{value:.3f}" for value in values)]
        table.add_row(subset, *cells, "yes" if subset in calibrated_subsets else "no")
    Console().print(table)


def print_components(task: Task, components: Sequence[Component]) -> None:
    score_name = "accuracy" if task == "single-label" else "macro-F1"
    columns = _create_columns(f"own validation {score_name}", "weight", first_heading="component")
    table = Table(*columns, title="Components")
    for component in components:
        table.add_row(
            component.name, f"{component.validation_score:.3f}", f"{component.weight:.2f}"
        )
    Console().print(table)


def print_acceptance(calibration: Calibration) -> None:
    """Print each subset's acceptance rate, and advice for the subsets that accept nothing."""
    if not calibration.subsets:
        return
    print(
        "The table shows the predictions that are accepted without review at "
        f"{format_percent(calibration.error_rate)} error (--error-rate), "
        f"certified with {format_percent(1 - DELTA)} confidence."
    )
    table = Table(*_create_columns("calibration rows", "expected acceptance rate"))
    for subset, subset_calibration in calibration.subsets.items():
        row_count, acceptance = subset_calibration.sets.rows, subset_calibration.acceptance
        table.add_row(subset, f"{row_count:,}", f"{acceptance.share:.0%}")
    Console().print(table)
    for subset, subset_calibration in calibration.subsets.items():
        if advice := _format_advice(subset_calibration, calibration.error_rate):
            print(f"{subset}: {advice}")


def print_audit(path: Path, audit: Audit) -> None:
    """Print the error rate of `audit`, which must have at least one labeled row."""
    error_rate = format_percent(audit.total_loss / audit.labeled_row_count)
    lower_bound, upper_bound = map(format_percent, audit.confidence_interval)
    level = format_percent(CONFIDENCE_LEVEL)
    print(
        f"The error rate among accepted predictions in {path} is {error_rate} "
        f"({level} confidence interval: {lower_bound} to {upper_bound}), "
        f"measured on {audit.labeled_row_count:,} audit rows."
    )
    if audit.unlabeled_row_count:
        print(
            f"Another {audit.unlabeled_row_count:,} audit rows have no label. "
            "Label all of them, or the estimate may be biased."
        )


def _format_advice(subset_calibration: SubsetCalibration, error_rate: float) -> str:
    """Return how a subset could accept predictions, or an empty string if it already does."""
    acceptance, sentences = subset_calibration.acceptance, []
    if acceptance.lowest_rate:
        sentences.append(
            f"The lowest error rate that {subset_calibration.sets.rows:,} calibration rows can "
            f"certify is {format_percent(acceptance.lowest_rate)}."
        )
    if acceptance.more_rows:
        sentences.append(
            f"About {acceptance.more_rows:,} more calibration rows would certify "
            f"`--error-rate {error_rate:g}`."
        )
    elif not acceptance.share:
        sentences.append(
            "More calibration rows are unlikely to certify an error rate of "
            f"{format_percent(error_rate)}."
        )
    return " ".join(sentences)


def _create_columns(*numeric_headings: str, first_heading: str = "subset") -> list[Column]:
    """Return a column of names, followed by right-aligned columns."""
    numeric_columns = (Column(heading, justify="right") for heading in numeric_headings)
    return [Column(first_heading, no_wrap=True), *numeric_columns]
