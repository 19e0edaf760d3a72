"""Compares the time of `sigmaserve train` with that of one encoder pass over the rows."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import typer

from benchmarks.processes import measure_command
from benchmarks.tables import print_header, print_row
from sigmafuse.core.storage import get_cache_directory


def main(manifest: Path, bundle: Path) -> None:
    """Train on MANIFEST without fine-tuning, and write BUNDLE. This benchmark runs only on Linux.

    No features are cached, but the graphs that an earlier training run exported are reused.
    """
    with _use_empty_feature_cache():
        seconds, peak_mib = measure_command("train", manifest, "--out", bundle, "--finetune=off")
    with _use_empty_feature_cache():
        pass_seconds = _measure_encoder_pass(manifest, bundle)
    print_header("train (s)", "encoder pass (s)", "train / pass (ratio)", "peak memory (GiB)")
    ratio = seconds / pass_seconds
    print_row([f"{seconds:.0f}", f"{pass_seconds:.0f}", f"{ratio:.2f}", f"{peak_mib / 1024:.1f}"])


@contextmanager
def _use_empty_feature_cache() -> Iterator[None]:
    cache_directory = get_cache_directory()
    with TemporaryDirectory(dir=cache_directory) as directory:
        for name in ("graphs", "templates"):
            Path(directory, name).symlink_to(cache_directory / name)
        with patch.dict(os.environ, SIGMASERVE_CACHE_DIR=directory):
            yield


def _measure_encoder_pass(manifest: Path, bundle: Path) -> float:
    # These import torch, whose memory the measured command would inherit.
    from benchmarks.bundles import open_model
    from sigmafuse.data.dataset import load_dataset

    rows = [row for split in load_dataset(manifest).splits.values() for row in split]
    with open_model(bundle) as model:
        start_time = time.perf_counter()
        deque(model.encode_rows(rows), maxlen=0)
        return time.perf_counter() - start_time


if __name__ == "__main__":
    typer.run(main)
