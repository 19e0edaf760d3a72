"""Admission limits, client disconnects and failure logging, on a real server."""

import json
import subprocess
import time
from contextlib import ExitStack
from subprocess import PIPE

import httpx
import pytest

from tests.support.helpers import (
    COMMAND,
    FORMAT_3,
    get_metric,
    get_stage_count,
    post_form,
    start_server,
    wait_until,
)
from tests.support.server_faults import (
    open_request,
    read_events,
    read_status_and_retry_after,
    start_faulty_server,
    wait_for_admitted_count,
)


@pytest.fixture(scope="module")
def low_capacity_server(joint_bundle):
    with start_faulty_server(
        joint_bundle, "--max-requests=3", "--max-admitted-bytes=100000"
    ) as client:
        yield client


def test_request_above_max_requests_is_refused_before_its_body_is_read(low_capacity_server):
    with (
        open_request(low_capacity_server, 10),
        open_request(low_capacity_server, 10),
        open_request(low_capacity_server, 10),
    ):
        wait_for_admitted_count(low_capacity_server, 3)
        with open_request(low_capacity_server, 10) as connection:
            assert read_status_and_retry_after(connection) == (503, "1")
        assert (
            "above --max-requests (3)"
            in post_form(low_capacity_server, text="hot").json()["detail"]
        )
        assert low_capacity_server.get("/health/ready").status_code == 200
    wait_for_admitted_count(low_capacity_server, 0)
    assert post_form(low_capacity_server, text="hot").status_code == 200


def test_max_admitted_bytes_refuses_declared_and_chunked_bodies(low_capacity_server):
    with open_request(low_capacity_server, 90_001, b" " * 90_000):
        wait_until(lambda: get_metric(low_capacity_server, "admitted_bytes") == 90_000)
        with open_request(low_capacity_server, 20_000) as connection:
            assert read_status_and_retry_after(connection) == (503, "1")
        chunked = low_capacity_server.post("/predict", content=iter([b" " * 20_000]))
        assert (chunked.status_code, chunked.headers["retry-after"]) == (503, "1")
        assert "110,000 bytes, above --max-admitted-bytes (100,000)" in chunked.json()["detail"]
        assert post_form(low_capacity_server, text="hot").status_code == 200
        with open_request(low_capacity_server, 10**12) as connection:
            assert read_status_and_retry_after(connection) == (413, None)
    wait_for_admitted_count(low_capacity_server, 0)
    # A body above the limit is read if no other request is in progress.
    assert post_form(low_capacity_server, text="hot", image=b"x" * 200_000).status_code == 422


def test_declared_length_reserves_nothing(low_capacity_server, circle):
    with open_request(low_capacity_server, 100_000), open_request(low_capacity_server, 100_000):
        wait_for_admitted_count(low_capacity_server, 2)
        assert post_form(low_capacity_server, image=circle + bytes(5000)).status_code == 200
    wait_for_admitted_count(low_capacity_server, 0)


def test_short_text_is_admitted_while_large_requests_fill_the_limit(low_capacity_server):
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(open_request(low_capacity_server, 5000))
        wait_for_admitted_count(low_capacity_server, 3)
        assert post_form(low_capacity_server, text="hot " * 2000).status_code == 503
        assert post_form(low_capacity_server, text="hot").status_code == 200
    wait_for_admitted_count(low_capacity_server, 0)


def test_stalled_upload_is_dropped_but_slow_upload_is_served():
    body = b'{"text": "hot hot hot"}'
    with start_server(FORMAT_3, "--upload-idle-seconds=2") as client:
        with open_request(client, len(body), body[:5]) as connection:
            assert read_status_and_retry_after(connection) == (408, None)
        assert get_metric(client, "rejections_total", reason="stalled") == 1
        with open_request(client, len(body)) as connection:
            for byte in body:
                time.sleep(0.2)
                connection.sendall(bytes([byte]))
            assert read_status_and_retry_after(connection) == (200, None)


def test_unread_standard_output_does_not_block_server():
    command = [*COMMAND, "serve", FORMAT_3, "--port=0"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
            with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
                # The lines of these requests are several times the capacity of a pipe.
                assert all(client.get("/model").is_success for _ in range(1000))
            assert all(json.loads(server.stdout.readline())["status"] == 200 for _ in range(1000))
        finally:
            server.terminate()


def test_client_disconnect_cancels_request(low_capacity_server, tmp_path):
    body = json.dumps({"text": f"wait {tmp_path}/release"}).encode()
    encode_count = get_stage_count(low_capacity_server, "encode")
    disconnect_count = get_metric(low_capacity_server, "rejections_total", reason="client_left")
    with open_request(low_capacity_server, len(body), body):
        wait_for_admitted_count(low_capacity_server, 1)
    wait_until(
        lambda: (
            get_metric(low_capacity_server, "rejections_total", reason="client_left")
            > disconnect_count
        )
    )
    (tmp_path / "release").touch()
    wait_for_admitted_count(low_capacity_server, 0)
    assert get_stage_count(low_capacity_server, "encode") == encode_count
    assert read_events(low_capacity_server, "request")[-1]["status"] == 499


def test_failure_log_has_request_id_and_no_request_content(low_capacity_server):
    failed_response = post_form(low_capacity_server, "/predict?private", text="raise private")
    low_capacity_server.get("/private", headers={"X-Request-ID": "private words"})
    low_capacity_server.post(
        "/predict", content=b"private", headers={"Content-Type": "multipart/form-data; boundary=b"}
    )
    assert failed_response.status_code == 500
    [failure_event] = read_events(low_capacity_server, "failure")
    assert failure_event["request_id"] == failed_response.headers["x-request-id"]
    assert failure_event["error"] == "ValueError"
    response = post_form(low_capacity_server, text="private", headers={"X-Request-ID": "0123-abcd"})
    assert response.headers["x-request-id"] == "0123-abcd"
    request_events = wait_until(
        lambda: [
            event
            for event in read_events(low_capacity_server, "request")
            if event["request_id"] == "0123-abcd"
        ]
    )
    assert (request_events[0]["route"], request_events[0]["modalities"]) == ("/predict", "text")
    assert "private" not in low_capacity_server.log.read_text() + failed_response.text
    assert not read_events(low_capacity_server, "not ready")
