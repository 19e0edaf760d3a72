"""Measures the review reasons for swapped texts, vague texts and out-of-distribution inputs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import typer

from benchmarks.bundles import Sample, ServedModel, ensure_bundles, open_model
from benchmarks.metrics import (
    compute_mean_score,
    compute_paired_difference,
    get_difference_headings,
)
from benchmarks.probe import embed_training_splits, extract_embeddings, fit_probe
from benchmarks.tables import print_header, print_row
from sigmafuse.core.arrays import Array
from sigmafuse.core.features import Features
from sigmafuse.data.dataset import Dataset, load_dataset
from sigmafuse.data.rows import Row
from sigmafuse.evaluation.corruption import compute_auroc
from sigmafuse.uncertainty.review import ReviewPolicy

_VAGUE_TEXTS = ("Shoes", "Footwear", "New arrival", "Black", "Best seller, size 8", "Nice pair")
_REVIEW_CODES = ("conflicting", "unfamiliar", "degraded")
_FULL_SUBSET = "image+text"
# The columns of the disagreement arrays [rows, cases].
_TEXT_CASES = ("original rows", "swapped texts", "vague texts")


def main(
    manifest: Path, bundles: Path, other_manifest: Path, split: str = "test", seeds: int = 3
) -> None:
    """Measure how often each review reason is reported for atypical inputs.

    Every row of both manifests must have an image and a text. MANIFEST is about shoes, and
    OTHER_MANIFEST is not. The directory BUNDLES stores the trained models, which later runs reuse.
    """
    dataset = load_dataset(manifest)
    rows, other_rows = dataset.splits[split], load_dataset(other_manifest).splits[split]
    paths = ensure_bundles(manifest, bundles, seeds)
    summaries, disagreement_runs = defaultdict(list), []
    for path in paths:
        with open_model(path) as model:
            cases = _encode_cases(model, rows, other_rows)
            policies = {case: ReviewPolicy(model.predict_encoded(cases[case])) for case in cases}
        for case, policy in policies.items():
            summaries[case].append(_summarize_review(policy))
        disagreements = [policies[case].get_disagreement(_FULL_SUBSET) for case in _TEXT_CASES]
        disagreement_runs.append(np.stack(disagreements, 1))
    print_header(
        "input",
        "mean disagreement",
        *(f"{name} (fraction)" for name in (*_REVIEW_CODES, "needs review")),
    )
    for case, runs in summaries.items():
        print_row([case, *np.mean(runs, 0)])

    with open_model(paths[-1]) as model:
        probe_distances = _compute_probe_distances(model, dataset, cases)
    _print_swap_detection_table(disagreement_runs, probe_distances)


def _encode_cases(
    model: ServedModel, rows: Sequence[Row], other_rows: Sequence[Row]
) -> dict[str, Sequence[Sample]]:
    """A swapped text comes from a random row that has different labels."""
    samples, other_samples = list(model.encode_rows(rows)), list(model.encode_rows(other_rows))
    rng = np.random.default_rng(0)
    swap_indices = [
        rng.choice(
            [index for index, candidate in enumerate(rows) if candidate.labels != row.labels]
        )
        for row in rows
    ]

    def replace_modality(name: str, replacements: Sequence[Features]) -> list[Sample]:
        pairs = zip(samples, cycle(replacements))
        return [sample | {name: features} for sample, features in pairs]

    other_images = [sample["image"] for sample in other_samples]
    other_texts = [sample["text"] for sample in other_samples]
    swapped_texts = [samples[index]["text"] for index in swap_indices]
    return {
        "original rows": samples,
        "swapped texts": replace_modality("text", swapped_texts),
        "vague texts": replace_modality("text", model.cache.encode_contents("text", _VAGUE_TEXTS)),
        "out-of-distribution images": replace_modality("image", other_images),
        "out-of-distribution texts": replace_modality("text", other_texts),
        "out-of-distribution rows": other_samples,
    }


def _summarize_review(policy: ReviewPolicy) -> Array:
    """Return the mean disagreement, the frequency of each review code, and the review rate."""
    flags = policy.get_flags(_FULL_SUBSET)
    code_masks = [
        np.any([flag.mask for flag in flags if flag.code == code], 0) for code in _REVIEW_CODES
    ]
    needs_review = ~policy.get_accepted_mask(_FULL_SUBSET)
    return np.asarray(
        np.mean([policy.get_disagreement(_FULL_SUBSET), *code_masks, needs_review], 1)
    )


def _compute_probe_distances(
    model: ServedModel, dataset: Dataset, cases: Mapping[str, Sequence[Sample]]
) -> Array:
    """Return the total variation distance [rows, cases] between an image and a text probe."""
    training, validation = embed_training_splits(model, dataset)
    probes = [fit_probe(dataset.task, name, training, validation) for name in ("image", "text")]
    distances = []
    for case in _TEXT_CASES:
        embeddings = extract_embeddings(cases[case])
        first, second = (probe.predict_probabilities(embeddings) for probe in probes)
        distances.append(np.abs(first - second).sum(1) / 2)
    return np.stack(distances, 1)


def _print_swap_detection_table(disagreement_runs: Sequence[Array], probe_distances: Array) -> None:
    print_header(
        "swapped texts against",
        "disagreement (AUROC)",
        "total variation of probes (AUROC)",
        *get_difference_headings(),
    )
    for negative_case in ("original rows", "vague texts"):
        metric = partial(_compute_swap_auroc, negative_case)
        # The metric ignores its targets, which only set the number of rows to resample.
        scores = [
            compute_mean_score(metric, runs, probe_distances)
            for runs in (disagreement_runs, [probe_distances])
        ]
        difference = compute_paired_difference(
            metric, disagreement_runs, [probe_distances], probe_distances
        )
        print_row([negative_case, *scores, *difference.format_cells()])


def _compute_swap_auroc(negative_case: str, scores: Array, _targets: Array) -> float:
    negative_index, positive_index = map(_TEXT_CASES.index, (negative_case, "swapped texts"))
    return compute_auroc(scores[:, negative_index], scores[:, positive_index])


if __name__ == "__main__":
    typer.run(main)
