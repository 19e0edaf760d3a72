"""Compares a trained model with each of its components alone, on the test rows."""

from collections import defaultdict
from pathlib import Path

import torch
import typer

from benchmarks.bundles import open_model
from benchmarks.metrics import (
    compute_accuracy,
    compute_macro_auroc,
    compute_paired_difference,
    get_difference_headings,
)
from benchmarks.tables import print_header, print_row
from benchmarks.trials import build_batches
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.data.dataset import load_dataset
from sigmafuse.nn.fusion import Fusion
from sigmafuse.nn.registry import load_network


def main(manifest: Path, bundle: Path) -> None:
    """BUNDLE was trained on MANIFEST, whose rows have every modality."""
    dataset = load_dataset(manifest)
    rows, scores = dataset.splits["test"], defaultdict(list)
    with open_model(bundle) as model:
        served = model.encode_and_predict(rows)
        fusion = load_network(model.engine.fusion.directory)
        assert isinstance(fusion, Fusion)
        for tokens, states, token_ids in build_batches(fusion, model.encode_rows(rows)):
            pooled = {name: modality.pooled for name, modality in tokens.items()}
            scores["attention"].append(fusion.attention(tokens, states).logits)
            scores["kernel_ridge"].append(fusion.ridge(pooled) * fusion.components.label_scales[1])
            if fusion.lexical:
                text_scores = fusion.lexical(token_ids, tokens["text"].mask)
                scores["lexical"].append(
                    fusion.expand_text_scores(text_scores) * fusion.components.label_scales[2]
                )
    is_multi_label, targets = dataset.task == "multi-label", dataset.build_targets(rows)
    metric = compute_macro_auroc if is_multi_label else compute_accuracy
    unit = "macro AUROC" if is_multi_label else "accuracy"
    headings = (f"{name} ({unit})" for name in ("model", *scores))
    print_header("subset", *headings, *get_difference_headings("attention minus model"))
    for index, subset in enumerate(enumerate_subsets(dataset.modalities)):
        runs = [served.get_probabilities(subset)]
        runs += [torch.cat(scores[name])[:, index].numpy() for name in scores]
        difference = compute_paired_difference(metric, [runs[1]], [runs[0]], targets)
        print_row([subset, *(metric(run, targets) for run in runs), *difference.format_cells()])


if __name__ == "__main__":
    typer.run(main)
