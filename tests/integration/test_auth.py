"""The API key, and the Host and Origin checks that protect a server without one."""

import pytest

from tests.support.helpers import FORMAT_3, run_command, start_server


@pytest.fixture(scope="module")
def authenticated_server(tmp_path_factory):
    key_path = tmp_path_factory.mktemp("key") / "key.txt"
    key_path.write_text("s3cret\r\n", "utf-8-sig")
    with start_server(FORMAT_3, "--device", "cpu", "--api-key-file", key_path) as client:
        yield client


def test_every_route_except_health_requires_api_key(authenticated_server):
    paths = authenticated_server.get("/openapi.json").json()["paths"]
    assert {"/predict", "/explain", "/model", "/model/reload", "/metrics"} < set(paths)
    for path, operations in paths.items():
        [(method, operation)] = operations.items()
        is_public = path.startswith("/health/")
        assert ("security" in operation) != is_public
        for header, is_valid in (
            (None, False),
            ("Bearer s3cre", False),
            ("Bearer s3crét".encode(), False),
            ("Basic s3cret", False),
            ("bearer s3cret", True),
        ):
            headers = {"Authorization": header} if header else {}
            body = {"items": []} if path == "/predict/batch" else {"text": "hot"}
            response = authenticated_server.request(method, path, headers=headers, json=body)
            assert response.status_code == (200 if is_public or is_valid else 401)
    assert authenticated_server.post("/v2/models/joint/infer").status_code == 401
    assert authenticated_server.get("/v2/models/joint").status_code == 401
    assert authenticated_server.get("/static/%2e%2e/model").status_code == 404
    assert "s3cret" not in authenticated_server.log.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["serve", "--host", "0.0.0.0"], "anyone who can reach"),
        (["serve", "--host", ""], "anyone who can reach"),
        (["scale", "--host", "::"], "anyone who can reach"),
        (["scale", "--ray-address", "127.0.0.1:1"], "may ignore --host"),
        (["serve", "--cors-origins", "app.example"], "not of the form https://"),
        (["serve", "--api-key", "s3cret", "--api-key-file", "key.txt"], "pass only one"),
        (["serve", "--api-key", ""], "must be one word"),
        (["serve", "--api-key", " "], "must be one word"),
        (["serve", "--api-key-file", "/dev/null"], "must be one word"),
    ],
)
def test_unsafe_access_options_prevent_startup(options, message):
    process = run_command(*options, "no-such-bundle")
    [line] = process.stderr.splitlines()
    assert (process.returncode, message in line) == (1, True)


@pytest.mark.parametrize("variable", ["SIGMASERVE_API_KEY", "SIGMASERVE_API_KEY_FILE"])
def test_empty_key_variable_is_an_error(variable):
    process = run_command("serve", "no-such-bundle", env={variable: ""})
    assert (process.returncode, f"{variable} is empty" in process.stderr) == (1, True)


def get_status_codes(client, **headers):
    return {
        client.get("/model", headers=headers).status_code,
        client.post("/predict", data={"text": "hot"}, headers=headers).status_code,
    }


def test_keyless_server_refuses_foreign_hosts_and_origins():
    with start_server(FORMAT_3) as client:
        for host in ("localhost:8000", "LOCALHOST", "127.0.0.1", "[::1]:80", "192.0.2.1:8000"):
            assert get_status_codes(client, host=host, origin=f"http://{host}") == {200}
        for host in ("rebound.example:8000", "localhost.example", "127.0.0.1.example", "[bad"):
            assert get_status_codes(client, host=host) == {403}
        for origin in ("https://page.example", "null", "http://localhost:1"):
            assert get_status_codes(client, origin=origin) == {403}


def test_allowed_hosts_and_cors_origins():
    options = ("--allowed-hosts=gpu.example, *.lab.example", "--cors-origins=https://App.example/")
    with start_server(FORMAT_3, *options) as client:
        assert get_status_codes(client, host="gpu.example:8000") == {200}
        assert get_status_codes(client, host="a.lab.example") == {200}
        assert get_status_codes(client, origin="https://gpu.example") == {200}
        assert get_status_codes(client, host="other.example") == {403}
        assert get_status_codes(client, origin="https://other.example") == {403}
        headers = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
        for response in (
            client.options("/predict", headers=headers),
            client.post("/predict", json={"text": "hot"}, headers=headers),
        ):
            assert response.status_code == 200
            assert response.headers["access-control-allow-origin"] == "https://app.example"


def test_server_with_api_key_accepts_any_host(authenticated_server):
    assert get_status_codes(
        authenticated_server, host="gpu.example", authorization="Bearer s3cret"
    ) == {200}
