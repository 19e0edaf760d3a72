"""`sigmaserve scale`, on a real local Ray cluster that listens on loopback."""

import re

import psutil

from tests.support.helpers import (
    FORMAT_3,
    edit_metadata_file,
    fetch_result,
    find_free_port,
    get_metric,
    run_background_load,
    start_server,
    wait_until,
)


def test_replicas_share_metrics_reload_together_and_recover_from_kill(joint_copy, joint_server):
    def count_replicas(**labels):
        return get_metric(client, "model_info", **labels)

    options = (
        "--port",
        find_free_port(),
        "--max-replicas=2",
        "--replica-cpus=0.5",
        "--api-key=k3y",
    )
    with start_server(joint_copy, *options, subcommand="scale") as client:
        assert client.get("/model").status_code == 401
        client.headers["Authorization"] = "Bearer k3y"
        assert fetch_result(client, text="same w1") == fetch_result(joint_server, text="same w1")
        processes = psutil.Process(client.process.pid).children(recursive=True)
        listening_addresses = [
            connection.laddr.ip
            for process in processes
            if process.is_running()
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert listening_addresses and all(
            address.endswith("127.0.0.1") for address in listening_addresses
        )

        with run_background_load(client) as outcomes:
            edit_metadata_file(joint_copy, lambda metadata: metadata["labels"].reverse())
            version = client.post("/model/reload").json()["version"]
            wait_until(lambda: count_replicas(version=version) == 2)
        assert {response.status_code for response in outcomes} == {200}
        wait_until(lambda: get_metric(client, "answers_total") == len(outcomes) + 1)

        with run_background_load(client, thread_count=4) as outcomes:
            previous_ids = get_replica_ids(client)
            next(process for process in processes if is_replica(process)).kill()
            wait_until(lambda: len(get_replica_ids(client) - previous_ids) == 1)
        statuses = [response.status_code for response in outcomes]
        assert statuses.count(200) >= len(statuses) - 4  # only in-flight requests may fail
        assert statuses[-4:] == [200] * 4
    assert client.process.returncode == 0
    assert not psutil.wait_procs(processes, 30)[1]


def test_header_limit_and_origin_checks_apply_behind_ray_proxy():
    options = ("--port", find_free_port(), "--min-replicas=1", "--max-replicas=1")
    with start_server(FORMAT_3, *options, subcommand="scale") as client:
        for headers, expected_status in (
            ({"X-Padding": "a" * 60_000}, 200),
            ({"X-Padding": "a" * 10**6}, 431),
            ({"Host": "rebound.example"}, 403),
            ({"Origin": "https://page.example"}, 403),
            ({"Origin": f"http://{client.base_url.netloc.decode()}"}, 200),
        ):
            response = client.post("/predict", json={"text": "hot"}, headers=headers)
            assert response.status_code == expected_status


def get_replica_ids(client):
    return set(re.findall(r'sigmaserve_model_info.*replica="(\w+)"', client.get("/metrics").text))


def is_replica(process):
    return process.is_running() and "ServeReplica" in "".join(process.cmdline())
