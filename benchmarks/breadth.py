"""Times the built-in model over HTTP with many labels, all subsets, and a queue of videos."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import typer

from benchmarks.inputs import create_audio_file, create_image_file, create_video_file
from benchmarks.processes import Server, start_sigmaserve
from benchmarks.tables import print_header, print_row
from benchmarks.timing import measure_median_seconds, measure_seconds
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.modalities.base import RawInput

_VIDEO_COUNT = 8


def main(repeats: int = 5) -> None:
    """Compare the latency of each case with that of a simpler baseline."""
    inputs: dict[str, RawInput] = {
        "image": create_image_file(640, "JPEG"),
        "text": "An old pagoda stands above the lake.",
        "audio": create_audio_file(5),
        "video": create_video_file(4, 640, 360),
    }
    with start_sigmaserve(None) as server:
        print_header("case", "latency (s)", "baseline", "case / baseline (ratio)")
        _measure_label_counts(server, {name: inputs[name] for name in ("image", "text")}, repeats)
        _measure_all_subsets(server, inputs, repeats)
        _measure_text_during_videos(server, inputs, repeats)


def _measure_label_counts(
    server: Server, inputs: Mapping[str, RawInput], repeat_count: int
) -> None:
    def post_with_labels(label_count: int) -> None:
        # The offset makes the label sets disjoint, so each one's first request misses the cache.
        labels = [f"item {label_count + index}" for index in range(label_count)]
        server.post_form("/predict", inputs, labels=labels)

    post_few_labels, post_many_labels = (partial(post_with_labels, count) for count in (10, 1000))
    durations = {
        "10 uncached": measure_seconds(post_few_labels),
        "1,000 uncached": measure_seconds(post_many_labels),
    }
    baseline_seconds, durations["1,000 cached"] = measure_median_seconds(
        repeat_count, post_few_labels, post_many_labels
    )
    for case, seconds in durations.items():
        _print_case(f"image+text, {case} labels", seconds, "10 cached labels", baseline_seconds)


def _measure_all_subsets(server: Server, inputs: Mapping[str, RawInput], repeat_count: int) -> None:
    def post_each_subset() -> None:
        for modalities in enumerate_subsets(list(inputs)).values():
            server.post_form("/predict", {name: inputs[name] for name in modalities})

    combined_seconds, separate_seconds = measure_median_seconds(
        repeat_count, partial(server.post_form, "/predict", inputs), post_each_subset
    )
    _print_case("15 subsets in one request", combined_seconds, "15 requests", separate_seconds)


def _measure_text_during_videos(
    server: Server, inputs: Mapping[str, RawInput], repeat_count: int
) -> None:
    post_text = partial(server.post_form, "/predict", {"text": inputs["text"]})
    post_video = partial(server.post_form, "/predict", {"video": inputs["video"]})
    [idle_seconds] = measure_median_seconds(4 * repeat_count, post_text)
    latencies = []
    with ThreadPoolExecutor(_VIDEO_COUNT) as pool:
        futures = [pool.submit(post_video) for _ in range(_VIDEO_COUNT)]
        while not any(future.done() for future in futures):
            latencies.append(measure_seconds(post_text))
    case = f"text with {_VIDEO_COUNT} videos queued"
    _print_case(case, median(latencies), "text on an idle server", idle_seconds)


def _print_case(case: str, seconds: float, baseline: str, baseline_seconds: float) -> None:
    print_row([case, seconds, baseline, f"{seconds / baseline_seconds:.2f}"])


if __name__ == "__main__":
    typer.run(main)
