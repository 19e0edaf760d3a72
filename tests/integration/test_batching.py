"""Concurrent requests do not change each other's results, and each encoder has its own queue."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.helpers import collect_numbers, fetch_result, get_stage_count
from tests.support.media import create_sliding_square, encode_video


def test_int8_results_do_not_depend_on_concurrent_requests(trained_server, circle, flower, temple):
    assert set(trained_server.get("/model").json()["precision"].values()) == {"int8"}
    texts = ["a round disc", "a flat tile", "a red wedge", "three straight edges and no more"]
    requests = [{"text": text} for text in texts * 3]
    requests += [{"image": image, "text": texts[0]} for image in (circle, flower, temple)]
    sequential_results = [fetch_result(trained_server, **request) for request in requests]
    with ThreadPoolExecutor(len(requests)) as pool:
        concurrent_results = list(
            pool.map(lambda request: fetch_result(trained_server, **request), requests)
        )
    for actual, expected in zip(concurrent_results, sequential_results, strict=True):
        assert collect_numbers(actual) == pytest.approx(collect_numbers(expected), abs=1e-4)


def test_text_request_does_not_wait_for_queued_videos(builtin_server):
    video = encode_video(create_sliding_square(8))
    expected_decode_count = get_stage_count(builtin_server, "decode") + 4
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(fetch_result, builtin_server, video=video) for _ in range(4)]
        while get_stage_count(builtin_server, "decode") < expected_decode_count:
            if any(future.done() for future in futures):
                break
        assert fetch_result(builtin_server, text="a kitten")["prediction"]["labels"] == ["cat"]
        assert not any(future.done() for future in futures)
