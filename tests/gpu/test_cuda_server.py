"""Several front ends with an engine on CUDA, under concurrent load and through a reload."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from sigmaserve import LocalClient
from tests.support.helpers import (
    FOUR_MODALITIES,
    collect_numbers,
    encode_image,
    fetch_result,
    get_metric,
    needs_gpu,
    run_background_load,
    start_server,
)

pytestmark = needs_gpu


def test_concurrent_results_match_float32_on_cpu(backend_name, tmp_path):
    rng, bundle = np.random.default_rng(0), shutil.copytree(FOUR_MODALITIES, tmp_path / "bundle")
    requests = [
        {
            "image": encode_image(
                Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype="uint8"))
            ),
            "text": " ".join(f"w{word}" for word in rng.integers(20, size=rng.integers(1, 60))),
        }
        for _ in range(200)
    ]
    options = ("--workers=3", "--device=cuda", f"--backend={backend_name}")
    with start_server(bundle, *options) as client, ThreadPoolExecutor(64) as pool:
        results = list(pool.map(lambda fields: fetch_result(client, **fields), requests))
        assert client.get("/model").json()["precision"]["image"] == "float16"
        assert get_metric(client, "gpu_memory_used_bytes") > 0
        with run_background_load(client) as outcomes:
            for path in bundle.glob("graphs/*/config.json"):  # forces new captures under load
                path.touch()
            assert client.post("/model/reload").status_code == 200
        assert {response.status_code for response in outcomes} == {200}
    with LocalClient(bundle, device="cpu", precision="float32") as local_client:
        for fields, result in zip(requests, results, strict=True):
            expected = collect_numbers(local_client.predict(**fields).model_dump())
            assert collect_numbers(result) == pytest.approx(expected, abs=1e-2, rel=1e-2)
