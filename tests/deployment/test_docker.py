"""Checks the parts of the Docker deployment that need no Docker engine.

`make deployment-tools` fetches the programs that these tests run. A test skips without its program.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
import yaml

from tests.support import joint_task
from tests.support.helpers import (
    HAS_GPU,
    ROOT,
    fetch_result,
    find_free_port,
    find_program,
    start_server,
    wait_until,
)

DOCKER_DIRECTORY = ROOT / "docker"
DOCKERFILE = (DOCKER_DIRECTORY / "Dockerfile").read_text().replace("\\\n", "")


def check_output(*command, env=None, cwd=ROOT):
    process = subprocess.run(
        command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def get_instructions(name, text=DOCKERFILE):
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)


def load_compose_services(*files, **env):
    options = [f"--file={file}" for file in ("docker-compose.yml", *files)]
    config = check_output(
        find_program("docker-compose"), *options, "config", "--format=json", env=env
    )
    return json.loads(config)["services"]


@pytest.mark.parametrize(("files", "extra"), [((), "gpu"), (("docker/cpu.yml",), "cpu")])
def test_compose_is_valid_and_binds_to_loopback_by_default(files, extra):
    services = load_compose_services(*files)
    service = services["sigmaserve"]
    assert service["build"] == services["secrets"]["build"]
    assert service["build"]["args"]["EXTRA"] == extra
    assert ("nvidia" in json.dumps(service.get("deploy"))) == (extra == "gpu")
    assert service["environment"]["SIGMASERVE_DEVICE"] == {"gpu": "cuda", "cpu": "cpu"}[extra]
    assert not service["environment"]["SIGMASERVE_BUNDLE"]
    ports = [port for definition in services.values() for port in definition.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3
    binds = [
        volume
        for definition in services.values()
        for volume in definition["volumes"]
        if volume["type"] == "bind"
    ]
    assert len(binds) == 3 and all(volume["read_only"] for volume in binds)
    images = [
        definition["image"] for definition in services.values() if "image" in definition
    ] + get_instructions("FROM")[:1]
    assert all(re.search(r":v?\d+\.\d+\.\d+", image) for image in images)


def test_compose_variables_select_bundle_and_api_address():
    service = load_compose_services(MODEL="shoes", API_ADDRESS="0.0.0.0")["sigmaserve"]
    assert service["environment"]["SIGMASERVE_BUNDLE"] == "/bundles/shoes"
    assert service["ports"][0]["host_ip"] == "0.0.0.0"


def test_compose_passes_hub_and_proxy_variables():
    variables = {"HF_TOKEN": "t0ken", "HTTPS_PROXY": "http://proxy.invalid:3128"}
    assert (
        load_compose_services(**variables)["sigmaserve"]["environment"].items() >= variables.items()
    )


def make_secrets(directory, key=""):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    check_output(
        "sh",
        DOCKER_DIRECTORY / "make-secrets.sh",
        directory,
        env={"SIGMASERVE_API_KEY": key, "PATH": path},
    )
    return [(directory / name).read_text() for name in ("api-key", "grafana-password")]


def test_secrets_are_private_random_and_preserved_unless_overridden(tmp_path):
    key, password = make_secrets(tmp_path)
    assert len(key) == len(password) == 48 and key != password
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    assert make_secrets(tmp_path) == [key, password]
    assert make_secrets(tmp_path, "mine") == ["mine", password]


def test_gpu_wheels_match_base_image_and_cuda_version():
    version = (ROOT / ".python-version").read_text().strip()
    base_image = get_instructions("FROM")[0]
    assert f"python:{version}." in base_image and "bookworm" in base_image
    platform_options = (f"--python-version={version}", "--python-platform=x86_64-manylinux_2_36")
    requirement_options = (
        "pyproject.toml",
        "--extra=gpu",
        "--constraints=constraints.txt",
        "--only-binary=:all:",
    )
    resolved = check_output(
        sys.executable, "-m", "uv", "pip", "compile", *requirement_options, *platform_options
    )
    [cuda] = re.findall(r"^nvidia-cuda-runtime\S*==(\d+\.\d+)", resolved, re.M)
    # A driver runs the wheels of every minor version within its major version.
    assert f'NVIDIA_REQUIRE_CUDA="cuda>={cuda.split(".")[0]}.0"' in get_instructions("ENV")
    [(major, dependents)] = re.findall(r"^nvidia-cudnn-cu(\d+)==9.*((?:\n .*)+)", resolved, re.M)
    assert major == cuda.split(".")[0] and "torch" in dependents and "onnxruntime-gpu" in dependents


def test_image_installs_starts_and_passes_health_check(joint_bundle, tmp_path):
    """Run the Dockerfile's commands in a new directory and a new virtual environment."""
    build_stage, prefix = DOCKERFILE.split("\nFROM ")[2], tmp_path / "opt"
    for *sources, target in map(str.split, get_instructions("COPY", build_stage)):
        (tmp_path / "src").mkdir(exist_ok=True)
        check_output("cp", "-r", *sources, tmp_path / "src" / target)
    for command in get_instructions("RUN", build_stage):
        local_command = re.sub(r"^python", shlex.quote(sys.executable), command)
        env = {"EXTRA": "cpu", "PIP_COMPILE": "0"}
        check_output(
            "sh",
            "-c",
            local_command.replace("/opt/sigmaserve", str(prefix)),
            env=env,
            cwd=tmp_path / "src",
        )

    [[entry_point]], [[verb]] = (
        map(json.loads, get_instructions(name)) for name in ("ENTRYPOINT", "CMD")
    )
    python, *check_arguments = json.loads(get_instructions("HEALTHCHECK")[0].partition("CMD")[2])
    env = {"SIGMASERVE_PORT": str(find_free_port()), "SIGMASERVE_BUNDLE": str(joint_bundle)}
    env |= {"SIGMASERVE_API_KEY": "k3y", "SIGMASERVE_DEVICE": "cpu", "PYTHONPATH": ""}
    with start_server(env=env, command=[prefix / "bin" / entry_point], subcommand=verb) as client:
        client.headers["Authorization"] = "Bearer k3y"
        assert fetch_result(client, "/explain", text="hot")["heatmaps"]
        check_output(prefix / "bin" / python, *check_arguments, env=env)
    with pytest.raises(AssertionError, match="ConnectionRefusedError"):
        check_output(prefix / "bin" / python, *check_arguments, env=env)
    shutil.rmtree(prefix)


def test_alert_rules_pass_promtool_tests():
    assert "SUCCESS" in check_output(
        find_program("promtool"), "test", "rules", ROOT / "tests/deployment/alerts.yml"
    )


def test_every_dashboard_and_alert_query_returns_data(joint_bundle, small_encoder_paths, tmp_path):
    dashboard = json.loads((DOCKER_DIRECTORY / "grafana/dashboards/sigmaserve.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    alerts = yaml.safe_load((DOCKER_DIRECTORY / "prometheus/alerts.yml").read_text())
    rules = alerts["groups"][0]["rules"]
    # Without their thresholds, the alerts' queries must return numbers too.
    queries += [re.sub(r"(>=?|==) [\d.]+", "> -Inf", rule["expr"]) for rule in rules]
    queries = {query for query in queries if HAS_GPU or "gpu" not in query}
    key, _ = make_secrets(tmp_path)
    sample = joint_task.create_sample([0, 0, 1, 1], np.random.default_rng(0))
    port = find_free_port()
    options = ("--api-key-file", tmp_path / "api-key")

    def has_data(query):
        response = prometheus.get("/api/v1/query", params={"query": query}).raise_for_status()
        return any(series["value"][1] != "NaN" for series in response.json()["data"]["result"])

    def poll_pending_queries():
        for inputs in (sample, {"text": "hot"}):
            fetch_result(client, **inputs)
        with suppress(httpx.ConnectError, httpx.HTTPStatusError):
            queries.difference_update(list(filter(has_data, queries)))
        return not queries

    with start_server(joint_bundle, *options) as client:
        client.headers["Authorization"] = f"Bearer {key}"
        config = (
            shutil.copytree(DOCKER_DIRECTORY / "prometheus", tmp_path / "etc") / "prometheus.yml"
        )
        text = config.read_text().replace("/secrets", str(tmp_path)).replace("15s", "1s")
        config.write_text(text.replace("sigmaserve:8000", client.base_url.netloc.decode()))
        check_output(find_program("promtool"), "check", "config", config)
        fetch_result(client, **sample)
        lint_command = [find_program("promtool"), "check", "metrics"]
        subprocess.run(lint_command, input=client.get("/metrics").content, check=True)
        command = [find_program("prometheus"), f"--config.file={config}"]
        command += [
            f"--web.listen-address=127.0.0.1:{port}",
            f"--storage.tsdb.path={tmp_path}/data",
        ]
        with (
            subprocess.Popen(command) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as prometheus,
        ):
            try:
                wait_until(poll_pending_queries, 60)
            finally:
                process.terminate()
                assert not queries
