"""Measures a server's memory while it takes many small files that decode to large inputs.

A client sends short texts meanwhile. Each case runs on a new server.
"""

import io
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import typer
from PIL import Image

from benchmarks.processes import Server, start_sigmaserve
from benchmarks.tables import print_header, print_row
from sigmafuse.core.audio import SAMPLE_RATE
from sigmafuse.core.limits import Limits

_DEFAULT_BUNDLE = Path(__file__).parents[1] / "tests/bundles/four-modalities"
_TEXT_INTERVAL_SECONDS = 0.05
_SETTLE_SECONDS = 2


def create_largest_png() -> bytes:
    buffer, side = io.BytesIO(), int(Limits().max_image_pixels ** 0.5)
    Image.new("RGB", (side, side), "teal").save(buffer, "PNG")
    return buffer.getvalue()


def create_longest_flac() -> bytes:
    """Return a tone. Its period divides the encoder's block, so the file is small."""
    buffer = io.BytesIO()
    samples = np.resize(np.array([0, 3000, 0, -3000], np.int16), (1, SAMPLE_RATE))
    with av.open(buffer, "w", "flac") as container:
        stream = container.add_stream("flac", SAMPLE_RATE, layout="mono")
        for _ in range(Limits().max_seconds):
            frame = av.AudioFrame.from_ndarray(samples, "s16", "mono")
            frame.sample_rate = SAMPLE_RATE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def measure_case(
    server: Server, route: str, files: dict[str, bytes], request_count: int
) -> list[object]:
    """Return the successes, the texts served, and the peak and final memory growth in MiB."""
    server.post_form("/predict", {"text": "hot"})
    idle_mib, text_outcomes = server.read_resident_mib(), []
    fields = {"include": "subsets"} if files else {}
    with ThreadPoolExecutor(request_count) as pool:
        futures = [
            pool.submit(server.client.post, route, files=files, data=fields)
            for _ in range(request_count)
        ]
        while not all(future.done() for future in futures):
            text_outcomes.append(server.client.post("/predict", json={"text": "hot"}).is_success)
            time.sleep(_TEXT_INTERVAL_SECONDS)
    time.sleep(_SETTLE_SECONDS)
    return [
        sum(future.result().is_success for future in futures),
        f"{np.mean(text_outcomes):.0%}",
        server.read_peak_resident_mib() - idle_mib,
        server.read_resident_mib() - idle_mib,
    ]


def main(bundle: Path = _DEFAULT_BUNDLE, requests: int = 16) -> None:
    """BUNDLE must take images, text and audio."""
    cases = {
        "PNG, 128 MP": ("/predict", {"image": create_largest_png()}),
        "FLAC, 30 minutes": ("/predict", {"audio": create_longest_flac()}),
        "Reload": ("/model/reload", {}),
    }
    print_header("Request", "Successes", "Texts served", "Peak growth (MiB)", "Final growth (MiB)")
    for name, (route, files) in cases.items():
        with start_sigmaserve(bundle) as server:
            print_row([name, *measure_case(server, route, files, requests)])


if __name__ == "__main__":
    typer.run(main)
