"""Every inference route accepts a gzip request body."""

import gzip
import json

import pytest

TEXT_TENSOR = {"name": "text", "datatype": "BYTES", "shape": [1], "data": ["hot"]}


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/predict", {"text": "hot"}),
        ("/predict/batch", {"items": [{"text": "hot"}]}),
        ("/v2/models/{name}/infer", {"inputs": [TEXT_TENSOR]}),
    ],
)
def test_gzip_body_gives_same_response(multi_model_server, route, body):
    route = route.format(name=multi_model_server.get("/model").json()["name"])
    response = multi_model_server.post(
        route,
        content=gzip.compress(json.dumps(body).encode()),
        headers={"Content-Type": "application/json", "Content-Encoding": "gzip"},
    )
    assert response.status_code == 200
    assert response.json() == multi_model_server.post(route, json=body).json()
