"""The synchronous, asynchronous and in-process Python clients."""

import asyncio
import io
import socket
import sys

import numpy as np
import pytest
from PIL import Image

from sigmaserve import AsyncClient, Client, InputError, LocalClient, ServiceError, TooLargeError
from sigmaserve.schemas import ExplainResponse
from tests.support import joint_task
from tests.support.helpers import (
    collect_numbers,
    find_free_port,
    get_metric,
    run_command,
    start_server,
)
from tests.support.media import create_chirp, create_sliding_square, encode_video


@pytest.fixture(scope="module")
def remote_client(joint_server):
    with Client(str(joint_server.base_url), trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def local_client(joint_bundle):
    with LocalClient(joint_bundle, device="cpu") as client:
        yield client


@pytest.fixture(scope="module")
def sample():
    return joint_task.create_sample([0, 1, 1, 0], np.random.default_rng(5))


def assert_responses_close(actual, expected):
    """Allow for rounding that depends on the thread count and on the other samples in a batch."""
    dumps = [response.model_dump(exclude={"heatmaps"}) for response in (actual, expected)]
    assert type(actual) is type(expected) and dumps[0].keys() == dumps[1].keys()
    assert (actual.warnings, actual.degraded_text) == (expected.warnings, expected.degraded_text)
    assert actual.prediction.probabilities == pytest.approx(
        expected.prediction.probabilities, abs=1e-3
    )
    if actual.subsets:
        assert collect_numbers(dumps[0]) == pytest.approx(collect_numbers(dumps[1]), abs=1e-3)


def test_import_loads_no_model_library():
    code = "import sys, sigmaserve; sigmaserve.Client(); print(*sys.modules)"
    module_names = set(run_command(code, command=(sys.executable, "-c")).stdout.split())
    assert "httpx" in module_names
    assert not module_names & {
        "torch",
        "transformers",
        "onnxruntime",
        "tokenizers",
        "av",
        "fastapi",
    }


@pytest.mark.parametrize(
    "options",
    [{}, {"top_k": 2, "coverage": 0.5, "include": [], "video_sound": False}, {"degrade": 0.5}],
    ids=["default", "trimmed", "degraded"],
)
def test_all_clients_return_equal_responses(
    joint_server, remote_client, local_client, sample, options
):
    async def send_async_requests():
        async with AsyncClient(str(joint_server.base_url), trust_env=False) as client:
            calls = client.predict(**fields), client.explain(**fields), client.model()
            return await asyncio.gather(*calls)

    fields = sample | options | {"text": 'same\r\nw1 "é" ["'}
    local_responses, remote_responses = (
        [client.predict(**fields), client.explain(**fields), client.model()]
        for client in (local_client, remote_client)
    )
    expected_prediction, expected_explanation, expected_model = local_responses
    assert isinstance(expected_explanation, ExplainResponse)
    assert len(expected_prediction.prediction.probabilities) == options.get("top_k", 4)
    assert (expected_explanation.heatmaps is None) == ("include" in options)
    for prediction, explanation, model in (remote_responses, asyncio.run(send_async_requests())):
        assert_responses_close(prediction, expected_prediction)
        assert_responses_close(explanation, expected_explanation)
        assert list(explanation.heatmaps or ()) == list(expected_explanation.heatmaps or ())
        assert model == expected_model


def test_paths_bytes_and_file_objects_are_equivalent(remote_client, sample, tmp_path):
    (path := tmp_path / 'a "b".png').write_bytes(sample["image"])
    expected = remote_client.predict(image=sample["image"])
    for image in (path, str(path), io.BytesIO(sample["image"]), Image.open(path)):
        assert remote_client.predict(image=image, text=None, audio="") == expected


def test_frame_rate_determines_token_times(local_client):
    frames = create_sliding_square(8, size=(95, 63))
    assert local_client.predict(video=(frames, 2)).token_sigma["video"].times[-1] == 3.5


@pytest.mark.parametrize("client_fixture", ["remote_client", "local_client"])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "no modality was sent"),
        ({"image": "nowhere.png", "text": "hot"}, "image: nowhere.png: No such file"),
        ({"image": b"not an image"}, "image: not a readable"),
        ({"image": io.BytesIO(), "text": "hot"}, "image: the file is empty"),
        ({"image": np.zeros((3, 32, 32))}, r"image: expected \[height, width\]"),
        ({"image": np.full((8, 8), 200.0)}, "image: .* floats from 0 to 1"),
        ({"audio": np.zeros(800)}, "audio: an array needs its sample rate"),
        ({"video": np.zeros((8, 8, 3))}, "video: expected a list of images"),
        ({"text": "hot", "labels": "cat"}, "labels: Input should be a valid list"),
        ({"text": "hot", "labels": ["a", "b"]}, "labels: a trained model has its own"),
        ({"txt": "hot"}, "txt: unknown field"),
    ],
)
def test_invalid_input_raises_input_error(request, joint_server, client_fixture, fields, message):
    with pytest.raises(InputError, match=message):
        request.getfixturevalue(client_fixture).predict(**fields)


def test_exceeded_limit_and_unreachable_server_raise_distinct_errors(remote_client):
    with pytest.raises(TooLargeError, match=r"^text: 100,001 characters"):
        remote_client.predict(text="a" * 100_001)
    with pytest.raises(ServiceError, match="check that the server is running"):
        Client(f"127.0.0.1:{find_free_port()}", trust_env=False).model()


def test_retries_succeed_against_overloaded_server(joint_bundle):
    async def send_concurrent_requests():
        async with AsyncClient(url, api_key="s3cret\n", trust_env=False) as client:
            return await asyncio.gather(*(client.predict(video=video) for _ in range(4)))

    video = encode_video(create_sliding_square(), audio=(create_chirp(16_000, 5), 16_000))
    with start_server(joint_bundle, "--max-requests=1", "--api-key=s3cret") as server:
        url, server.headers["Authorization"] = str(server.base_url), "Bearer s3cret"
        assert len(asyncio.run(send_concurrent_requests())) == 4
        assert get_metric(server, "rejections_total", reason="requests") > 0
        with pytest.raises(ServiceError, match="API key") as error_info:
            Client(url, trust_env=False).model()
    assert error_info.value.status == 401


def test_degrade_only_raises_target_sigma_and_skips_drift_metrics(
    joint_server, remote_client, sample
):
    clean, answer_count = remote_client.predict(**sample), get_metric(joint_server, "answers_total")
    degraded = remote_client.predict(**sample, degrade=0.9, degrade_only="audio")
    assert degraded.subsets["audio"].sigma > clean.subsets["audio"].sigma
    assert degraded.subsets["image+text+video"].probabilities == pytest.approx(
        clean.subsets["image+text+video"].probabilities, abs=1e-4
    )
    assert [warning.code for warning in degraded.warnings] == ["degraded_on_request"]
    assert get_metric(joint_server, "answers_total") == answer_count
    assert_responses_close(remote_client.predict(**sample, degrade=0), clean)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.1"])
def test_loopback_bypasses_proxies(joint_server, monkeypatch, host):
    async def get_model_async():
        async with AsyncClient(url, timeout=20) as client:
            return await client.model()

    url = f"{host}:{joint_server.base_url.port}"
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        with Client(url, api_key="s3cret", timeout=20) as client:
            assert client.model() == asyncio.run(get_model_async())
        with pytest.raises(BlockingIOError):
            proxy.accept()

        # Other hosts still go through the proxy.
        with pytest.raises(ServiceError):
            Client("service.invalid", timeout=0.2).model()
        proxy.accept()[0].close()
