"""Compares the built-in model with summed zero-shot logits, on clean and corrupted inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.bundles import ServedModel, open_model
from benchmarks.inputs import select_random_rows
from benchmarks.metrics import (
    compute_accuracy,
    compute_macro_auroc,
    compute_paired_difference,
    get_difference_headings,
)
from benchmarks.tables import print_header, print_row
from sigmafuse.core.arrays import Array
from sigmafuse.core.progress import track_progress
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.data.dataset import load_dataset
from sigmafuse.data.rows import Row
from sigmafuse.evaluation.corruption import encode_corrupted_views
from sigmafuse.inference.options import ModelOptions
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.nn.zero_shot import LOGIT_SCALES


class Condition(NamedTuple):
    modality: str
    corruption: str
    severity: float


_CLEAN = Condition("", "none", 0)
_CONDITIONS = (
    _CLEAN,
    Condition("image", "noise", 0.25),
    Condition("image", "noise", 1.0),
    Condition("image", "mask", 0.9),
    Condition("image", "blur", 1.0),
    Condition("image", "JPEG", 1.0),  # the built-in model was not fitted on this corruption
    Condition("text", "mask", 1.0),
    Condition("text", "garble", 1.0),
)
_SUBSETS = ("image", "text", "image+text")


def main(
    manifest: Path,
    split: str = "test",
    rows: Annotated[int, typer.Option(help="The maximum number of clean rows.")] = 390,
    corrupted_rows: Annotated[
        int, typer.Option("--ruined-rows", help="The maximum number of rows for each corruption.")
    ] = 160,
) -> None:
    """Score the built-in model on MANIFEST, whose rows must have an image and a text."""
    dataset = load_dataset(manifest)
    is_multi_label = dataset.task == "multi-label"
    metric = compute_macro_auroc if is_multi_label else compute_accuracy
    metric_name = "macro AUROC" if is_multi_label else "accuracy"
    with open_model(None, ModelOptions(labels=dataset.labels, task=dataset.task)) as model:
        print_header(
            "modality",
            "corruption",
            "severity",
            *(f"{name} ({metric_name})" for name in (*_SUBSETS, "summed logits")),
            *get_difference_headings("image+text minus summed logits"),
        )
        for condition in _CONDITIONS:
            row_count = rows if condition == _CLEAN else corrupted_rows
            selected_rows = select_random_rows(dataset.splits[split], row_count)
            targets = dataset.build_targets(selected_rows)
            subset_logits, summed_logits = _compute_logits(model, selected_rows, condition)
            scores = [metric(logits, targets) for logits in (*subset_logits, summed_logits)]
            difference = compute_paired_difference(
                metric, [subset_logits[-1]], [summed_logits], targets
            )
            print_row([*map(str, condition), *scores, *difference.format_cells()])


def _compute_logits(
    model: ServedModel, rows: Sequence[Row], condition: Condition
) -> tuple[Array, Array]:
    """Return the model's logits [subsets, rows, labels], and the summed logits [rows, labels]."""
    all_subsets = list(enumerate_subsets(list(MODALITIES)))
    subset_indices = [all_subsets.index(subset) for subset in _SUBSETS]
    modality, corruption, severity = condition
    title = f"Predicting with corruption {corruption}"
    subset_logits, summed_logits = [], []
    for row, sample in zip(track_progress(rows, title), model.encode_rows(rows), strict=True):
        if condition != _CLEAN:
            [sample[modality]] = encode_corrupted_views(
                model, row, modality, corruption, [severity]
            )
        subset_logits.append(model.fuse(sample).logits[subset_indices])
        summed_logits.append(
            sum(
                scale * model.label_inputs[f"{name}_labels"] @ sample[name].embedding
                for name, scale in LOGIT_SCALES.items()
            )
        )
    return np.stack(subset_logits, 1), np.array(summed_logits)


if __name__ == "__main__":
    typer.run(main)
