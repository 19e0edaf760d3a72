"""Several front-end processes that share one engine process, on the CPU."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest
from PIL import Image

from sigmaserve.launcher import plan
from tests.support.helpers import (
    FORMAT_3,
    FOUR_MODALITIES,
    collect_numbers,
    edit_metadata_file,
    encode_image,
    fetch_result,
    get_metric,
    post_form,
    rename_labels,
    run_background_load,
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

INPUT_DIRECTORY = FORMAT_3.with_name("inputs")


@pytest.fixture(scope="module")
def fault_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture(scope="module")
def shared_server(fault_directory):
    options = ("--workers=2", "--precision=float32", "--max-requests=6", "--max-decoded-bytes=1")
    options += ("--deadline-seconds=8", "--stuck-seconds=4")
    with start_faulty_server(FOUR_MODALITIES, *options, cwd=fault_directory) as client:
        yield client


@pytest.fixture
def server(shared_server):
    """Each request gets a new connection, and both workers are serving."""
    shared_server.headers["Connection"] = "close"
    wait_until(lambda: count_reporting_workers(shared_server) == 2)
    return shared_server


def count_reporting_workers(client):
    with suppress(httpx.TransportError):
        text = client.get("/metrics").text
        return text.count('sigmaserve_admitted_requests{process="worker-')
    return 0


def find_engine(client):
    """The engine is the only spawned process without a TCP socket."""
    children = psutil.Process(client.process.pid).children()
    [engine] = [
        child
        for child in children
        if "spawn_main" in " ".join(child.cmdline()) and not child.net_connections("tcp")
    ]
    return engine


def test_results_equal_those_of_one_process(server, multi_model_server):
    files = {
        name: (INPUT_DIRECTORY / f"four-modalities-all-modalities.{suffix}").read_bytes()
        for name, suffix in (("image", "png"), ("audio", "wav"), ("video", "mkv"))
    }
    requests = [{"text": "hot " * count} for count in range(1, 30)]
    requests += [files, {"image": files["image"], "text": "wet"}, {"audio": files["audio"]}]
    with ThreadPoolExecutor(3) as pool:
        results = list(
            pool.map(lambda fields: fetch_result(server, "/explain", **fields), requests)
        )
    for fields, result in zip(requests, results, strict=True):
        expected = fetch_result(multi_model_server, "/explain", **fields)
        assert collect_numbers(result) == pytest.approx(collect_numbers(expected), abs=1e-4)
        assert result["heatmaps"].keys() == expected["heatmaps"].keys()
    assert server.get("/model").json() == multi_model_server.get("/model").json()


def test_limits_and_metrics_cover_all_workers(server):
    request_count = get_metric(server, "requests_total", route="/predict", status="200")
    for _ in range(20):
        fetch_result(server, text="hot")
    assert (
        get_metric(server, "requests_total", route="/predict", status="200") == request_count + 20
    )
    assert (get_metric(server, "max_requests"), get_metric(server, "model_info")) == (6, 1)
    with ExitStack() as stack:
        for _ in range(6):
            stack.enter_context(open_request(server, 10))
        wait_for_admitted_count(server, 6)
        for _ in range(10):
            with open_request(server, 10) as connection:
                assert read_status_and_retry_after(connection) == (503, "1")
    wait_for_admitted_count(server, 0)


def test_dead_worker_fails_only_its_requests_and_releases_its_reservations(server, tmp_path):
    engine, image = find_engine(server), encode_image(Image.new("RGB", (4000, 1000)))
    with ThreadPoolExecutor(1) as pool:
        # Its decoded image takes the whole memory budget while its text blocks.
        blocked = pool.submit(post_form, server, image=image, text=f"wait {tmp_path}/release")
        wait_until(lambda: get_metric(server, "decoded_bytes") > 0)
        index = int(get_metric(server, "admitted_requests", process="worker-1"))
        [worker] = [
            child
            for child in psutil.Process(server.process.pid).children()
            if any(item.status == psutil.CONN_ESTABLISHED for item in child.net_connections("tcp"))
        ]
        worker.kill()
        with pytest.raises(httpx.TransportError):
            blocked.result()
    assert post_form(server, image=image).status_code == 200
    wait_until(lambda: get_metric(server, "decoded_bytes") == 0)
    assert read_events(server, "restarting")[-1]["role"] == f"worker-{index}"
    assert find_engine(server) == engine
    with ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(open_request(server, 10))
        wait_for_admitted_count(server, 5)
        assert post_form(server, text="hot").status_code == 200
    wait_for_admitted_count(server, 0)


@pytest.mark.parametrize(("fault", "status"), [("kill", 500), ("wait", 504), ("nan", 500)])
def test_dead_stuck_or_corrupted_engine_is_replaced(server, fault_directory, fault, status):
    expected, engine = fetch_result(server, text="hot"), find_engine(server)
    (fault_directory / "waiting").unlink(missing_ok=True)
    trigger = fault_directory / ("nan" if fault == "nan" else "wait")
    trigger.touch()
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(post_form, server, text="hot")
        if fault == "kill":
            wait_until((fault_directory / "waiting").exists)
            engine.kill()
        assert response.result().status_code == status
    wait_until(lambda: not engine.is_running())
    trigger.unlink()
    wait_until(lambda: count_reporting_workers(server) == 2)
    assert fetch_result(server, text="hot") == expected


def test_reload_switches_every_worker_and_never_mixes_versions(tmp_path):
    bundle = shutil.copytree(FORMAT_3, tmp_path / "bundle")
    with start_server(bundle, "--workers=2", "--device=cpu") as client:
        client.headers["Connection"] = "close"
        with run_background_load(client) as outcomes:
            versions = [client.get("/model").json()["version"]]
            for _ in range(3):
                edit_metadata_file(bundle, rename_labels)
                versions.append(client.post("/model/reload").json()["version"])
                assert {client.get("/model").json()["version"] for _ in range(10)} == {versions[-1]}
            client.process.send_signal(signal.SIGHUP)
            wait_until(lambda: get_metric(client, "reloads_total", outcome="done") == 4)
            edit_metadata_file(bundle, lambda metadata: metadata.update(format=99))
            assert "format 99" in client.post("/model/reload").json()["detail"]
    assert {response.status_code for response in outcomes} == {200}
    for result in (response.json() for response in outcomes):
        assert result["model"]["version"] == versions[result["prediction"]["labels"][0].count("!")]


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
def test_stop_finishes_requests_and_removes_processes_and_socket(
    tmp_path_factory, send_signal, monkeypatch
):
    directory = tmp_path_factory.mktemp("stop")
    monkeypatch.setenv("TMPDIR", str(directory))
    with start_faulty_server(FORMAT_3, "--workers=2") as client, ThreadPoolExecutor(1) as pool:
        [socket_directory] = directory.glob("sigmaserve-*")
        assert socket_directory.stat().st_mode & 0o777 == 0o700
        response = pool.submit(post_form, client, text=f"wait {directory}/release")
        wait_for_admitted_count(client, 1)
        processes = psutil.Process(client.process.pid).children()
        send_signal(client.process.pid, signal.SIGTERM)
        wait_until(lambda: len(psutil.Process(client.process.pid).children()) < len(processes))
        (directory / "release").touch()
        assert response.result().status_code == 200
        assert client.process.wait(60) == 0
        assert not psutil.wait_procs(processes, 60)[1]
        assert not socket_directory.exists()
        assert len([line for line in client.log.read_text().splitlines() if line[:1] != "{"]) == 1


def test_all_processes_exit_when_supervisor_is_killed():
    with start_server(FORMAT_3, "--workers=2", "--device=cpu") as client:
        processes = psutil.Process(client.process.pid).children()
        client.process.kill()

        def has_ended(process):
            with suppress(psutil.NoSuchProcess):
                return process.status() == psutil.STATUS_ZOMBIE
            return True

        assert wait_until(lambda: all(map(has_ended, processes)), 60)


def test_load_failure_is_reported_once(tmp_path):
    process = run_command("serve", tmp_path, "--workers=2", "--port=0", "--device=cpu")
    assert process.returncode == 1 and len(process.stderr.splitlines()) == 1


def test_built_in_model_takes_labels_through_engine(builtin_server, speech):
    requests = [
        {"text": "a purring kitten", "labels": ["cat", "dog"], "audio": speech},
        {"text": "a red bus", "task": "multi-label"},
        {"text": "a red bus"},
    ]
    with start_server("--workers=2", "--device=cpu") as client:
        for fields in requests:
            actual, expected = (fetch_result(item, **fields) for item in (client, builtin_server))
            assert collect_numbers(actual) == pytest.approx(collect_numbers(expected), abs=1e-2)
            assert actual.get("transcript") == expected.get("transcript")
        assert post_form(client, text="a bus", labels=["cat"]).json()["field"] == "labels"


@pytest.mark.parametrize(
    ("core_count", "device", "expected"),
    [(2, "cpu", 1), (16, "cpu", 2), (2, "cuda", 1), (16, "cuda", 12), (256, "cuda", 16)],
)
def test_default_worker_count_follows_cores_and_device(monkeypatch, core_count, device, expected):
    monkeypatch.setattr(plan, "cpu_count", lambda: core_count)
    monkeypatch.setattr(plan, "check_cuda_driver", lambda: None)
    assert plan.choose_worker_count(device) == expected
