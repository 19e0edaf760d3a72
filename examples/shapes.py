"""Generates a small example dataset: drawings of three shapes, each with a title.

manifest.csv has labels. new.csv has none, and a few of its rows are deliberately corrupted.
"""

import argparse
import csv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SHAPE_DESCRIPTIONS = {
    "circle": ["a round disc", "a ball with no corners", "shaped like a coin", "a smooth ring"],
    "square": ["a box with four sides", "four equal corners", "like a floor tile", "a cube's face"],
    "triangle": ["three sharp points", "a wedge", "the side of a pyramid", "three straight edges"],
}
_LABELED_ROW_COUNT = 270
_UNLABELED_ROW_COUNT = 60
_IMAGE_SIZE = (224, 224)
_IMAGE_DIRECTORY = "pictures"


def main(output_directory: Path) -> None:
    """Write manifest.csv, new.csv and their images to OUTPUT_DIRECTORY."""
    (output_directory / _IMAGE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    rows = list(_generate_rows(output_directory, _LABELED_ROW_COUNT + _UNLABELED_ROW_COUNT, rng))
    new_rows = [{"image": row["image"], "text": row["text"]} for row in rows[_LABELED_ROW_COUNT:]]

    # Two rows swap their titles, one image is replaced with noise, and one image does not exist.
    new_rows[2]["text"], new_rows[3]["text"] = new_rows[3]["text"], new_rows[2]["text"]
    noise_pixels = rng.integers(256, size=(*_IMAGE_SIZE, 3), dtype=np.uint8)
    Image.fromarray(noise_pixels).save(output_directory / new_rows[4]["image"])
    new_rows[5]["image"] = f"{_IMAGE_DIRECTORY}/lost.png"

    manifest_path = write_manifest(output_directory / "manifest.csv", rows[:_LABELED_ROW_COUNT])
    new_path = write_manifest(output_directory / "new.csv", new_rows)
    print(f"Wrote {manifest_path} and {new_path}")


def draw_shape(shape: str, rng: np.random.Generator, color: str | None = None) -> Image.Image:
    """Draw `shape` near the center of a white image, filled with `color` or random stripes."""
    mask = Image.new("1", _IMAGE_SIZE)
    x, y, radius = rng.integers([100, 100, 50], [124, 124, 66]).tolist()
    draw = ImageDraw.Draw(mask)
    if shape == "circle":
        draw.circle((x, y), radius, 1)
    else:
        draw.regular_polygon((x, y, radius), 4 if shape == "square" else 3, fill=1)
    stripes = rng.integers(200, size=(24, 1, 3), dtype="uint8")
    fill = Image.new("RGB", (1, 1), color) if color else Image.fromarray(stripes)
    return Image.composite(fill.resize(_IMAGE_SIZE), Image.new("RGB", _IMAGE_SIZE, "white"), mask)


def write_manifest(path: Path, rows: Sequence[Mapping[str, object]]) -> Path:
    """Write `rows` as CSV, with the keys of the first row as columns, and return `path`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def _generate_rows(
    directory: Path, row_count: int, rng: np.random.Generator
) -> Iterator[dict[str, str]]:
    """Save an image for each row. A tenth of the rows omit the image, and a tenth the title."""
    for index in range(row_count):
        shape, image_path = list(SHAPE_DESCRIPTIONS)[index % 3], f"{_IMAGE_DIRECTORY}/{index}.png"
        draw_shape(shape, rng).save(directory / image_path)
        title = f"item {rng.integers(1, 100)} is {rng.choice(SHAPE_DESCRIPTIONS[shape])}"
        yield {
            "label": shape,
            "image": image_path if index % 10 != 0 else "",
            "text": title if index % 10 != 1 else "",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    main(parser.parse_args().output_directory)
