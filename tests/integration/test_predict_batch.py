"""`POST /predict/batch`, the clients' `predict_batch`, and batches that form across requests."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sigmaserve import AsyncClient, Client, InputError, LocalClient, ServiceError, TooLargeError
from tests.support.helpers import (
    FORMAT_3,
    FOUR_MODALITIES,
    collect_numbers,
    find_free_port,
    get_metric,
    get_stage_count,
    wait_until,
)
from tests.support.server_faults import read_events, start_faulty_server


def create_texts(count):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 30, count)
    return [" ".join(f"w{word}" for word in rng.integers(20, size=size)) for size in lengths]


def post_batch(client, items, **defaults):
    response = client.post("/predict/batch", json={"items": items, **defaults})
    assert response.status_code == 200, response.text
    return response.json()["results"]


def assert_same_response(actual, expected):
    assert actual.keys() == expected.keys()
    assert actual["model"] == expected["model"]
    assert actual["modalities"] == expected["modalities"]
    assert collect_numbers(actual) == pytest.approx(collect_numbers(expected), abs=1e-4)


def test_each_result_equals_single_request(multi_model_server, circle):
    image = base64.b64encode(circle).decode()
    items = [{"text": text} for text in create_texts(100)]
    items[3:3] = [{"image": image}, {"image": image, "text": "hot"}, {"text": "hot " * 500}]
    fuse_count = get_stage_count(multi_model_server, "fuse")
    results = post_batch(multi_model_server, [{"id": i, **item} for i, item in enumerate(items)])
    assert get_stage_count(multi_model_server, "fuse") - fuse_count < len(items) / 2
    for index, (item, result) in enumerate(zip(items, results, strict=True)):
        assert result.pop("id") == index
        assert_same_response(result, multi_model_server.post("/predict", json=item).json())


def test_concurrent_texts_equal_sequential_texts(multi_model_server):
    requests = [{"text": text} for text in create_texts(120)]
    for index, request in enumerate(requests):
        request |= [{}, {"model": "format-3"}, {"coverage": 0.5}, {"text": " "}][index % 4]

    def send_request(request):
        return multi_model_server.post("/predict", json=request)

    with ThreadPoolExecutor(24) as pool:
        responses = list(pool.map(send_request, requests))
    for request, response in zip(requests, responses, strict=True):
        assert response.status_code == (422 if request["text"] == " " else 200)
        if response.is_success:
            actual, expected = response.json(), send_request(request).json()
            assert_same_response(actual, expected)
            assert (
                actual["prediction"]["prediction_set"] == expected["prediction"]["prediction_set"]
            )


def test_invalid_item_fails_alone(multi_model_server):
    items_and_errors = [
        ({"id": "a", "text": "hot"}, None),
        ({"id": "b", "image": "bm90IGFuIGltYWdl"}, (422, "image")),
        ({"id": "c", "text": "x" * 100_001}, (413, "text")),
        ({"id": "d", "colour": "red"}, (422, "colour")),
        ({"id": "e", "text": "hot", "model": "absent"}, (422, "model")),
        ({"id": 1.5, "text": "hot"}, (422, "id")),
        ("hot", (422, "items")),
        ({"text": "wet"}, None),
    ]
    results = post_batch(multi_model_server, [item for item, _ in items_and_errors])
    assert [result["id"] for result in results] == [*"abcde", None, None, None]
    for result, (_, expected) in zip(results, items_and_errors, strict=True):
        error = result.get("error")
        assert (error and (error["status"], error["field"])) == expected


def test_unexpected_error_fails_only_its_item():
    with start_faulty_server(FORMAT_3) as client:
        results = post_batch(client, [{"text": text} for text in ("hot", "raise private", "wet")])
        assert ["prediction" in result for result in results] == [True, False, True]
        assert results[1]["error"]["status"] == 500
        [failure] = wait_until(lambda: read_events(client, "failure"))
        assert failure["request_id"] in results[1]["error"]["detail"]
        assert "private" not in client.log.read_text()


def test_item_overrides_defaults(multi_model_server):
    items = [{}, {"top_k": 2, "model": "four-modalities", "text": "wet wet"}]
    first, second = post_batch(multi_model_server, items, text="hot", top_k=1, model="format-3")
    for result, expected in ((first, ("format-3", 1)), (second, ("four-modalities", 2))):
        assert (result["model"]["name"], len(result["prediction"]["probabilities"])) == expected


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ({"text": "hot"}, 422, "items"),
        ([{"text": "hot"}], 422, "body"),
        ({"items": [{"text": "hot"}], "top_k": 0}, 422, "top_k"),
        ({"items": [{"text": "hot"}] * 1001}, 413, "items"),
        ({"items": [1] * 1_000_000}, 413, "body"),
    ],
    ids=["no items", "list", "invalid default", "above limit", "far above limit"],
)
def test_invalid_batch_is_refused(multi_model_server, body, status, field):
    response = multi_model_server.post("/predict/batch", json=body)
    assert (response.status_code, response.json()["field"]) == (status, field)


def test_batch_size_from_zero_to_limit(multi_model_server):
    assert post_batch(multi_model_server, []) == []
    items = [{"id": index, "text": "hot", "include": ["subsets"]} for index in range(1000)]
    results = post_batch(multi_model_server, items, model="format-3")
    assert [result["id"] for result in results if "prediction" in result] == list(range(1000))


@pytest.mark.parametrize("client_kind", ["sync", "async", "local"])
def test_clients_return_result_or_error_in_order(multi_model_server, circle, client_kind):
    items = [{"text": text} for text in create_texts(150)]
    items[70:70] = [{"image": circle}, {"image": "absent.png"}, {"image": b"x"}, {"text": " "}]
    items += [{"text": "x" * 100_001}, "hot", {"text": "hot", "model": "absent"}]
    url = str(multi_model_server.base_url)

    async def predict_async():
        async with AsyncClient(url) as client:
            return await client.predict_batch(iter(items), top_k=2)

    request_count = get_metric(multi_model_server, "requests_total", route="/predict/batch")
    with LocalClient(FOUR_MODALITIES, device="cpu", precision="float32") as local_client:
        if client_kind == "async":
            outcomes = asyncio.run(predict_async())
        elif client_kind == "sync":
            with Client(url) as client:
                outcomes = client.predict_batch(iter(items), top_k=2)
        else:
            outcomes = local_client.predict_batch(iter(items), top_k=2)
        errors = {i: type(item) for i, item in enumerate(outcomes) if isinstance(item, Exception)}
        assert errors == dict.fromkeys((71, 72, 73, 155, 156), InputError) | {154: TooLargeError}
        for index in set(range(len(items))) - set(errors):
            expected = local_client.predict(**items[index], top_k=2)
            assert_same_response(outcomes[index].model_dump(), expected.model_dump())
    request_count = (
        get_metric(multi_model_server, "requests_total", route="/predict/batch") - request_count
    )
    assert request_count == (0 if client_kind == "local" else 4)


def test_client_raises_for_failure_that_affects_every_item():
    with Client(f"127.0.0.1:{find_free_port()}") as client:
        with pytest.raises(ServiceError, match="did not respond"):
            client.predict_batch([{"text": "hot"}] * 200)
        with pytest.raises(InputError, match="top_k"):
            client.predict_batch([{"text": "hot"}], top_k=0)
