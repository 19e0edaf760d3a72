"""Measures latency and memory in Python and over HTTP, for typical, large and oversized inputs."""

import io
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer
from PIL import Image

from benchmarks.inputs import create_audio_file, create_image_file, create_video_file
from benchmarks.processes import Server, start_sigmaserve
from benchmarks.tables import print_header, print_row
from benchmarks.timing import measure_median_seconds, measure_seconds
from sigmafuse.builtin.resolve import open_predictor
from sigmafuse.core.arrays import Array
from sigmafuse.inference.predictor import Predictor
from sigmaserve import Client, LocalClient

Cases = Mapping[str, tuple[str, Callable[[], object]]]  # by name: a modality and an input factory

_SENTENCE = "An old pagoda stands above the lake. "


def _create_pil_image(width: int) -> Image.Image:
    return Image.open(io.BytesIO(create_image_file(width, "JPEG")))


def _create_waveform(duration_seconds: int) -> tuple[Array, int]:
    return np.sin(np.arange(duration_seconds * 48_000)), 48_000


def _create_frames(frame_count: int) -> list[Array]:
    pixels = np.asarray(_create_pil_image(640))[:360]
    return [np.roll(pixels, shift, 1) for shift in range(frame_count)]


def _create_oversized_image_file() -> bytes:
    buffer = io.BytesIO()
    Image.new("1", (20_000, 20_000)).save(buffer, "PNG")
    return buffer.getvalue()


_ENCODED_CASES: Cases = {
    "JPEG, 1.2 MP": ("image", partial(create_image_file, 1340, "JPEG")),
    "JPEG, 12 MP": ("image", partial(create_image_file, 4240, "JPEG")),
    "PNG, 12 MP": ("image", partial(create_image_file, 4240, "PNG")),
    "text, 111 characters": ("text", lambda: _SENTENCE * 3),
    "text, 1,110 characters": ("text", lambda: _SENTENCE * 30),
    "MP3, 30 s": ("audio", partial(create_audio_file, 30)),
    "MP3, 300 s": ("audio", partial(create_audio_file, 300)),
    "1080p, 10 s": ("video", partial(create_video_file, 10)),
    "1080p, 100 s": ("video", partial(create_video_file, 100)),
}
_IN_MEMORY_CASES: Cases = {
    "PIL image, 1.2 MP": ("image", partial(_create_pil_image, 1340)),
    "PIL image, 12 MP": ("image", partial(_create_pil_image, 4240)),
    "samples, 30 s": ("audio", partial(_create_waveform, 30)),
    "samples, 300 s": ("audio", partial(_create_waveform, 300)),
    "25 frames, 360p": ("video", partial(_create_frames, 25)),
    "250 frames, 360p": ("video", partial(_create_frames, 250)),
}
_OVERSIZED_CASES: Cases = {
    "PNG, 400 MP": ("image", _create_oversized_image_file),
    "text, 10 million characters": ("text", lambda: "a" * 10**7),
    "WebM, 1 hour": ("audio", partial(create_audio_file, 3600, "webm", "libopus")),
    "MP4, 1 hour": ("video", partial(create_video_file, 3600, 160, 90)),
    "file, 300 MB": ("video", lambda: bytes(300 * 10**6)),
}


def main(bundle: Path | None = None, repeats: int = 5) -> None:
    """Measure each interface. This benchmark runs only on Linux.

    Without --bundle, it measures the built-in model with its default labels.
    """
    with closing(open_predictor(bundle)) as predictor, LocalClient(bundle) as local_client:
        modalities = predictor.metadata.modalities
        _measure_encoded_inputs(bundle, predictor, local_client, repeats)
        _measure_in_memory_inputs(bundle, modalities, local_client, repeats)
        _measure_oversized_inputs(bundle, modalities)


def _measure_encoded_inputs(
    bundle: Path | None, predictor: Predictor, local_client: LocalClient, repeat_count: int
) -> None:
    interfaces = ("LocalClient", "/predict", "Client", "/explain")
    print_header(
        "input",
        "encoders (ms)",
        *(f"{name} (multiple of encoders)" for name in interfaces),
        "peak memory growth (MiB)",
    )
    for case, inputs in _create_inputs(_ENCODED_CASES, predictor.metadata.modalities):
        # Each case has a new server, because a process retains the memory that it has used.
        with start_sigmaserve(bundle) as server, _open_client(server) as client:
            idle_mib = server.read_resident_mib()
            sample = predictor.preprocessor.preprocess(inputs)
            encoder_seconds, *durations = measure_median_seconds(
                repeat_count,
                partial(predictor.engine.encode, [sample.encoder_inputs]),
                partial(local_client.predict, **inputs),
                partial(server.post_form, "/predict", inputs),
                partial(client.predict, **inputs),
                partial(server.post_form, "/explain", inputs),
            )
            ratios = [f"{seconds / encoder_seconds:.2f}" for seconds in durations]
            growth_mib = server.read_peak_resident_mib() - idle_mib
            print_row([case, f"{1000 * encoder_seconds:.0f}", *ratios, growth_mib])


def _measure_in_memory_inputs(
    bundle: Path | None, modalities: Collection[str], local_client: LocalClient, repeat_count: int
) -> None:
    with start_sigmaserve(bundle) as server, _open_client(server) as client:
        print_header("in-memory input", "LocalClient (ms)", "Client (ms)")
        # Each client has its own inputs, because a PIL image decodes its file only once.
        for (case, local_inputs), (_, remote_inputs) in zip(
            _create_inputs(_IN_MEMORY_CASES, modalities),
            _create_inputs(_IN_MEMORY_CASES, modalities),
            strict=True,
        ):
            durations = measure_median_seconds(
                repeat_count,
                partial(local_client.predict, **local_inputs),
                partial(client.predict, **remote_inputs),
            )
            print_row([case, *(f"{1000 * seconds:.0f}" for seconds in durations)])


def _measure_oversized_inputs(bundle: Path | None, modalities: Collection[str]) -> None:
    with start_sigmaserve(bundle) as server:
        idle_mib = server.read_resident_mib()
        print(f"\nThe server started in {server.startup_seconds:.1f} s, and uses {idle_mib} MiB.")
        print_header("oversized input", "time to reject (s)", "cumulative peak memory growth (MiB)")
        for case, inputs in _create_inputs(_OVERSIZED_CASES, modalities):
            seconds = measure_seconds(partial(server.post_form, "/predict", inputs, 413))
            print_row([case, f"{seconds:.2f}", server.read_peak_resident_mib() - idle_mib])


def _create_inputs(
    cases: Cases, modalities: Collection[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the inputs of each case whose modality is in `modalities`."""
    for case, (modality, create_input) in cases.items():
        if modality in modalities:
            yield case, {modality: create_input()}


def _open_client(server: Server) -> Client:
    return Client(str(server.client.base_url), trust_env=False)


if __name__ == "__main__":
    typer.run(main)
