"""Deadlines, worker replacement and shutdown, on a server whose decoder can block or crash."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.helpers import (
    fetch_result,
    post_form,
    run_command,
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
def short_timeout_server(joint_bundle):
    with start_faulty_server(joint_bundle, "--deadline-seconds=3", "--stuck-seconds=3") as client:
        yield client


def test_deadline_applies_to_upload(short_timeout_server):
    with open_request(short_timeout_server, 100, b"{") as connection:
        assert read_status_and_retry_after(connection) == (408, None)
    wait_for_admitted_count(short_timeout_server, 0)


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("wait for ever", 504, "stuck"),
        ("nan", 500, "reference outputs"),
        ("crash", 0, ""),
        ("freeze", 0, ""),
    ],
)
def test_stuck_corrupted_or_crashed_worker_is_replaced(short_timeout_server, text, status, cause):
    expected = fetch_result(short_timeout_server, text="hot")
    restart_count = len(read_events(short_timeout_server, "restarting"))
    if status:
        assert post_form(short_timeout_server, text=text).status_code == status
        wait_until(lambda: cause in short_timeout_server.get("/health/ready").text)
    else:
        with pytest.raises(httpx.TransportError):
            post_form(short_timeout_server, text=text)
    wait_until(lambda: len(read_events(short_timeout_server, "restarting")) > restart_count)
    # The connection waits in the backlog for the new worker.
    assert fetch_result(short_timeout_server, text="hot") == expected


@pytest.mark.parametrize(
    ("send_signal", "signal_number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM), (os.killpg, signal.SIGINT)],
    ids=["SIGTERM", "SIGTERM to the group", "Ctrl-C"],
)
def test_stop_signal_finishes_admitted_requests_and_refuses_new_ones(
    joint_bundle, tmp_path, send_signal, signal_number
):
    with start_faulty_server(joint_bundle) as client, ThreadPoolExecutor(3) as pool:
        futures = [
            pool.submit(post_form, client, text=f"wait {tmp_path}/release") for _ in range(3)
        ]
        wait_for_admitted_count(client, 3)
        processes = psutil.Process(client.process.pid).children()
        send_signal(client.process.pid, signal_number)
        wait_until(lambda: client.get("/health/ready").status_code == 503)
        assert post_form(client, text="hot").status_code == 503
        (tmp_path / "release").touch()
        assert [future.result().status_code for future in futures] == [200] * 3
        assert client.process.wait(60) == 0
        assert not psutil.wait_procs(processes, 60)[1]
        [text_line] = [line for line in client.log.read_text().splitlines() if line[:1] != "{"]
        assert text_line.startswith("Serving")


def test_supervisor_retries_a_failed_replacement_with_backoff(joint_copy):
    with start_faulty_server(joint_copy) as client:
        metadata = (joint_copy / "bundle.json").rename(joint_copy / "moved.json")
        with pytest.raises(httpx.TransportError):
            post_form(client, text="crash")
        wait_until(lambda: len(read_events(client, "restarting")) >= 3)
        metadata.rename(joint_copy / "bundle.json")
        assert post_form(client, text="hot").status_code == 200
        assert [line["backoff_seconds"] for line in read_events(client, "restarting")[:3]] == [
            0,
            1,
            2,
        ]


def test_worker_exits_when_supervisor_is_killed(joint_bundle):
    def is_connection_refused():
        with suppress(httpx.ReadError, httpx.RemoteProtocolError, httpx.WriteError):
            try:
                client.get("/health/live")
            except httpx.ConnectError:
                return True
        return False

    with start_server(joint_bundle, "--device", "cpu") as client:
        client.process.kill()
        assert wait_until(is_connection_refused)


def test_supervisor_imports_no_model_library():
    script = (
        "import sys, sigmaserve.cli.worker, sigmaserve.launcher.supervisor; print(*sys.modules)"
    )
    modules = set(run_command(script, command=(sys.executable, "-c")).stdout.split())
    assert "sigmaserve.launcher.supervisor" in modules
    assert not modules & {"av", "onnxruntime", "tokenizers", "torch", "transformers"}
