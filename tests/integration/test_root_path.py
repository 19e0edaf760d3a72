"""Serving behind a reverse proxy's path prefix."""

import re

import pytest

from tests.support.helpers import FORMAT_3, get_metric, run_command, start_server


def test_routes_work_with_and_without_prefix():
    with start_server(FORMAT_3, "--root-path=/ml/shoes/", "--api-key=k3y") as client:
        for prefix in ("/ml/shoes", ""):  # a proxy may or may not strip it
            client.headers.pop("Authorization", None)
            for route in ("/", "/health/ready", "/v2/health/live", "/static/main.js"):
                assert client.get(prefix + route).status_code == 200
            for route in ("/model", "/models", "/metrics", "/v2"):
                assert client.get(prefix + route).status_code == 401
            urls = re.findall(r"""["'](/[^"']+)["']""", client.get(f"{prefix}/docs").text)
            urls = [url for url in urls if "oauth2" not in url]
            assert len(urls) >= 3 and all(url.startswith("/ml/shoes/") for url in urls)
            assert all(client.get(url).is_success for url in urls)
            assert client.get(f"{prefix}/openapi.json").json()["servers"] == [{"url": "/ml/shoes"}]
            client.headers["Authorization"] = "Bearer k3y"
            assert client.post(f"{prefix}/predict", json={"text": "hot"}).status_code == 200
        assert get_metric(client, "requests_total", route="/predict", status="200") == 2


@pytest.mark.parametrize("root_path", ["https://example.com/ml", "/models/shoes", "/a/../b"])
def test_unusable_prefix_is_refused(root_path):
    process = run_command("serve", FORMAT_3, "--root-path", root_path)
    assert process.returncode == 2 and "--root-path" in process.stderr
