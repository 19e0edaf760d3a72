"""Starts real servers and commands, sends requests, and generates data for the tests."""

import csv
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import httpx
import numpy as np
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families
from scipy.special import expit, softmax

from sigmafuse.builtin.resolve import open_predictor
from sigmafuse.data.options import ManifestOptions
from sigmafuse.inference.options import ModelOptions
from sigmafuse.scoring.score_table import score_table

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a CUDA GPU")
COMMAND = (sys.executable, "-m", "sigmaserve")
ROOT = Path(__file__).parents[2]
# It has the vocabulary of `small_encoders`. Never regenerate it; add a bundle for each new format.
FORMAT_3 = ROOT / "tests/bundles/format-3"
FOUR_MODALITIES = ROOT / "tests/bundles/four-modalities"


def run_command(*arguments, env=None, command=COMMAND, cwd=None):
    return subprocess.run(
        [*command, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )


@contextmanager
def start_server(*arguments, env=None, command=COMMAND, subcommand="serve", cwd=None):
    """Yield an HTTP client of a new server on a free loopback port.

    The client's `process` is the server, and its `log` is the path of the server's output.
    """
    with TemporaryDirectory() as directory, (Path(directory) / "log").open("w") as log:
        server = subprocess.Popen(
            [*command, subcommand, *map(str, arguments)],
            # `make test` gives each worker one thread, but a server is tested with several.
            env=os.environ | {"SIGMASERVE_PORT": "0", "LOKY_MAX_CPU_COUNT": "4"} | (env or {}),
            cwd=cwd or directory,
            stdout=log,
            stderr=log,
            start_new_session=True,  # so that a test can signal the server's process group
        )
        try:
            deadline = time.monotonic() + 1800  # a first start downloads the encoders
            while not (url := re.search(r"Serving .* at (\S+)\n", Path(log.name).read_text())):
                assert server.poll() is None, Path(log.name).read_text()
                assert time.monotonic() < deadline
                time.sleep(0.1)
            with httpx.Client(base_url=url[1], timeout=120, trust_env=False) as client:
                client.log, client.process = Path(log.name), server
                yield client
        finally:
            server.terminate()
            server.wait(60)


def post_form(client, route="/predict", image=None, headers=None, **fields):
    """Send a multipart request, as `curl -F` does."""
    parts = [("image", ("upload", image))] if image is not None else []
    for name, value in fields.items():
        for item in value if isinstance(value, list) else [value]:
            parts.append((name, ("upload", item) if isinstance(item, bytes) else (None, str(item))))
    return client.post(route, files=parts, headers=headers)


def fetch_result(client, route="/predict", **fields):
    response = post_form(client, route, **fields)
    assert response.status_code == 200, response.text
    return response.json()


def get_metric(client, name, **labels):
    """Return the sum of the metric `name` over all series that have `labels`."""
    metric_families = text_string_to_metric_families(client.get("/metrics").text)
    return sum(
        sample.value
        for family in metric_families
        for sample in family.samples
        if sample.name == f"sigmaserve_{name}" and sample.labels.items() >= labels.items()
    )


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_background_load(client, thread_count=4):
    """Send requests during the block. Yield a list that collects each response or error."""
    outcomes, stop_event = [], Event()

    def send_requests():
        while not stop_event.wait(0.01):
            try:
                outcomes.append(post_form(client, text="same w1"))
            except httpx.TransportError as error:
                outcomes.append(error)

    with ThreadPoolExecutor(thread_count) as pool:
        for _ in range(thread_count):
            pool.submit(send_requests)
        try:
            wait_until(lambda: len(outcomes) > 10)
            yield outcomes
        finally:
            stop_event.set()


def edit_metadata_file(bundle, edit):
    metadata = json.loads((bundle / "bundle.json").read_text())
    edit(metadata)
    (bundle / "bundle.json").write_text(json.dumps(metadata))


def rename_labels(metadata):
    metadata["labels"] = [f"{label}!" for label in metadata["labels"]]


def get_stage_count(client, stage):
    """Return how many times the server has completed `stage`."""
    return get_metric(client, "stage_seconds_count", stage=stage)


def collect_numbers(response):
    """Return every sigma and probability of `response`, in a fixed order."""
    values = [value for sigma in response["token_sigma"].values() for value in sigma["values"]]
    for subset in response["subsets"].values():
        values += [
            subset["sigma"],
            *(probability for _, probability in sorted(subset["probabilities"].items())),
        ]
    return values


def parse_score_table(table):
    """Return each subset's accuracy from the table that `train` prints."""
    rows = re.findall(r"^\W+([a-z+]+)\W+\d+\W+(\d\.\d+).*yes", table, re.MULTILINE)
    return {subset: float(accuracy) for subset, accuracy in rows}


def simulate_logits(task, row_count=4000, logit_std=1.5):
    """Return random logits [rows, 4], and targets that are sampled from them."""
    rng = np.random.default_rng(0)
    logits = rng.normal([0, -1, -2, -3], logit_std, (row_count, 4))
    if task == "multi-label":
        return logits, rng.random(logits.shape) < expit(logits)
    return logits, rng.multinomial(1, softmax(logits, 1)).astype(bool)


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def find_program(name):
    search_path = f"{ROOT / 'build/tools/bin'}{os.pathsep}{os.environ['PATH']}"
    if not (program_path := shutil.which(name, path=search_path)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")
    return program_path


def run_scoring(input_path, output_path, bundle=FORMAT_3, **options):
    """Do what `sigmaserve predict` does, in this process."""
    create_predictor = partial(open_predictor, bundle, ModelOptions(device="cpu"))
    return score_table(input_path, output_path, create_predictor, ManifestOptions(), **options)
