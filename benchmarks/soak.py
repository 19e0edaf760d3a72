"""Measures a server's memory over thousands of requests with mixed modalities and sizes."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import typer

from benchmarks.inputs import create_audio_file, create_image_file, create_video_file
from benchmarks.processes import start_sigmaserve
from benchmarks.tables import print_header, print_row
from sigmafuse.builtin.resolve import EVERYDAY_LABELS
from sigmafuse.modalities.base import RawInput

# The probability that a request contains each modality.
_MODALITY_PROBABILITIES = {"image": 0.12, "text": 0.9, "audio": 0.02, "video": 0.006}
_EXPLAIN_PROBABILITY = 0.05
_MEASUREMENT_COUNT = 10


def main(bundle: Path | None = None, requests: int = 5000, clients: int = 4) -> None:
    """Print the server's resident memory at ten points of the run.

    --bundle must accept all four modalities. The default is the built-in model.
    """
    words, files = EVERYDAY_LABELS.read_text("utf-8").split(), _create_media_files()

    def post_random_request(seed: int) -> None:
        rng = np.random.default_rng(seed)
        modalities = [
            name
            for name, probability in _MODALITY_PROBABILITIES.items()
            if rng.random() < probability
        ]
        text = " ".join(rng.choice(words, round(200 ** rng.random() ** 2)))
        candidates = files | {"text": [text]}
        inputs = {
            name: candidates[name][int(rng.integers(len(candidates[name])))]
            for name in modalities or ["text"]
        }
        server.post_form("/explain" if rng.random() < _EXPLAIN_PROBABILITY else "/predict", inputs)

    with start_sigmaserve(bundle) as server, ThreadPoolExecutor(clients) as pool:
        print_header("requests", "resident memory (MiB)")
        print_row([0, server.read_resident_mib()])
        for seeds in np.array_split(np.arange(requests), _MEASUREMENT_COUNT):
            list(pool.map(post_random_request, seeds))
            print_row([seeds[-1] + 1, server.read_resident_mib()])


def _create_media_files() -> dict[str, Sequence[RawInput]]:
    return {
        "image": [
            create_image_file(width, image_format)
            for width in range(90, 2500, 201)
            for image_format in ("JPEG", "PNG")
        ],
        "audio": [create_audio_file(seconds) for seconds in range(1, 28, 2)],
        "video": [
            create_video_file(2 + scale // 60, 4 * scale, 3 * scale) for scale in (40, 80, 120, 200)
        ],
    }


if __name__ == "__main__":
    typer.run(main)
