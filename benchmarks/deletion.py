"""Deletes the tokens that an explanation ranks first, and measures the probability that is lost."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks.metrics import compute_paired_difference, get_difference_headings
from benchmarks.tables import print_header, print_row
from sigmafuse.core.arrays import Array
from sigmafuse.core.results import TokenValues
from sigmafuse.data.dataset import load_dataset
from sigmafuse.data.rows import select_rows
from sigmaserve import LocalClient

_DELETED_FRACTION = 0.1
_RANDOM_DRAW_COUNT = 3


def main(manifest: Path, bundle: Path, split: str = "test", rows: int = 60) -> None:
    """Send the image and the text of each row separately. BUNDLE may be `built-in`."""
    dataset = load_dataset(manifest)
    print_header(
        "modality",
        "tokens deleted",
        "probability lost",
        "relative to random (ratio)",
        *get_difference_headings("minus random"),
    )
    with LocalClient(bundle) as client:
        fields = {"labels": dataset.labels} if client.model().accepts_labels else {}
        for name in filter({"image", "text"}.__contains__, dataset.modalities):
            losses = defaultdict(list)  # by ranking
            for row in select_rows(dataset.splits[split], name, rows):
                measured = _measure_losses(client, name, row.decode(name), fields, row.create_rng())
                for ranking, loss in measured.items():
                    losses[ranking].append(loss)
            baseline = np.array(losses["random"])
            for ranking, values in losses.items():
                difference = compute_paired_difference(
                    lambda sample, _: float(sample.mean()), [np.array(values)], [baseline], baseline
                )
                ratio = f"{np.mean(values) / baseline.mean():.1f}"
                print_row([name, ranking, np.mean(values), ratio, *difference.format_cells()])


def _measure_losses(
    client: LocalClient,
    name: str,
    content: Image.Image | str,
    fields: dict[str, list[str]],
    rng: np.random.Generator,
) -> dict[str, float]:
    response = client.explain(**{name: content}, **fields, include=["token_sigma", "attributions"])
    assert response.attributions and response.token_sigma
    attribution = response.attributions[name]

    def measure_loss(scores: Array) -> float:
        # Ties are broken at random, or the first of a region's tokens would always be deleted.
        order = np.lexsort([rng.random(len(scores)), -scores])
        mask = np.isin(range(len(scores)), order[: math.ceil(_DELETED_FRACTION * len(scores))])
        remainder = _delete_tokens(content, attribution, mask)
        after = client.predict(**{name: remainder}, **fields).prediction.probabilities
        return response.prediction.probabilities[attribution.label] - after[attribution.label]

    token_count = len(attribution.values)
    return {
        "random": np.mean([measure_loss(np.zeros(token_count)) for _ in range(_RANDOM_DRAW_COUNT)]),
        "highest attribution": measure_loss(np.array(attribution.values)),
        "lowest sigma": measure_loss(-np.array(response.token_sigma[name].values)),
    }


def _delete_tokens(
    content: Image.Image | str, layout: TokenValues, mask: Array
) -> Image.Image | str:
    """Paint patches gray, or remove the characters of word pieces."""
    if isinstance(content, str):
        deleted = {index for span in np.array(layout.spans)[mask] for index in range(*span)}
        return (
            "".join(char for index, char in enumerate(content) if index not in deleted).strip()
            or "."
        )
    pixel_mask = Image.fromarray(mask.reshape(layout.shape)).resize(
        content.size, Image.Resampling.NEAREST
    )
    return Image.composite(Image.new("RGB", content.size, "gray"), content, pixel_mask)


if __name__ == "__main__":
    typer.run(main)
