"""The routes that describe a running server: `/model`, health, documentation and `/metrics`."""

from tests.support.helpers import fetch_result, get_metric


def test_model_health_and_docs_routes_respond(trained_server):
    model = trained_server.get("/model").json()
    assert (model["name"], model["task"], model["device"]) == ("shapes", "single-label", "cpu")
    assert model["labels"] == ["circle", "square", "triangle"]
    assert model["version"] == fetch_result(trained_server, text="a wedge")["model"]["version"]
    for route in ("/health/live", "/health/ready", "/docs"):
        assert trained_server.get(route).status_code == 200
    body = trained_server.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    assert set(body["content"]) == {"multipart/form-data", "application/json"}


def test_metrics_count_requests_and_contain_no_user_text(trained_server):
    def get_request_count(route, status):
        return get_metric(trained_server, "requests_total", route=route, status=status)

    series = [("/predict", "200"), ("/predict", "422"), ("other", "404")]
    initial_counts = [get_request_count(*labels) for labels in series]
    fetch_result(trained_server, text="private")
    trained_server.post("/predict", json={"private": 1})
    trained_server.get("/private")
    assert [get_request_count(*labels) for labels in series] == [
        value + 1 for value in initial_counts
    ]
    assert "private" not in trained_server.get("/metrics").text
