"""The Open Inference Protocol, through NVIDIA's client and as plain JSON."""

import base64
import json
import struct
from contextlib import closing

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException

from tests.support.helpers import fetch_result, get_metric

MODEL_NAME = "four-modalities"
INFER_ROUTE = f"/v2/models/{MODEL_NAME}/infer"


@pytest.fixture
def triton_client(multi_model_server):
    with closing(InferenceServerClient(multi_model_server.base_url.netloc.decode())) as client:
        yield client


def create_input(name, elements, is_binary=True):
    array = np.array(elements, object)
    return InferInput(name, array.shape, "BYTES").set_data_from_numpy(array, is_binary)


def test_health_and_metadata(triton_client, multi_model_server):
    model = multi_model_server.get("/model").json()
    assert triton_client.is_server_live() and triton_client.is_server_ready()
    assert triton_client.is_model_ready(MODEL_NAME, model["version"])
    assert not triton_client.is_model_ready(MODEL_NAME, "0")
    assert not triton_client.is_model_ready("absent")
    assert triton_client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = triton_client.get_model_metadata(MODEL_NAME)
    assert [tensor["name"] for tensor in metadata["inputs"]] == model["modalities"]
    result = triton_client.infer(MODEL_NAME, [create_input("text", [["hot"], ["wet"]])])
    for output in metadata["outputs"]:
        assert list(result.as_numpy(output["name"]).shape) == [2, *output["shape"][1:]]
        assert result.get_output(output["name"])["datatype"] == output["datatype"]


@pytest.mark.parametrize("is_binary", [True, False])
def test_outputs_equal_predict(triton_client, multi_model_server, circle, is_binary):
    samples = [{"image": circle, "text": "hot é"}, {"text": "wet"}, {"image": circle}]
    images = [sample.get("image", b"") for sample in samples]
    inputs = [
        create_input("image", images if is_binary else [*map(base64.b64encode, images)], is_binary),
        create_input("text", [sample.get("text", "").encode() for sample in samples], is_binary),
    ]
    names = ("label", "probabilities", "predicted", "sigma", "needs_review", "response")
    outputs = [InferRequestedOutput(name, is_binary) for name in names]
    result = triton_client.infer(MODEL_NAME, inputs, outputs=outputs, request_id="r1")
    assert result.get_response()["id"] == "r1"
    labels = multi_model_server.get("/model").json()["labels"]
    for index, sample in enumerate(samples):
        expected = fetch_result(multi_model_server, **sample)
        prediction, row = expected["prediction"], {n: result.as_numpy(n)[index] for n in names}
        [label] = prediction["labels"]
        assert row["label"] == (label.encode() if is_binary else label)
        probabilities = [prediction["probabilities"][name] for name in labels]
        assert row["probabilities"] == pytest.approx(probabilities, abs=1e-4)
        assert row["predicted"].tolist() == [name == label for name in labels]
        assert row["sigma"] == pytest.approx(prediction["sigma"], abs=1e-4)
        assert row["needs_review"] == prediction["needs_review"]
        assert json.loads(row["response"])["subsets"].keys() == expected["subsets"].keys()


def test_labels_input_and_parameters(builtin_server):
    name = builtin_server.get("/model").json()["name"]
    inputs = [create_input("text", ["a purring kitten"]), create_input("labels", ["bus", "cat"])]
    with closing(InferenceServerClient(builtin_server.base_url.netloc.decode())) as client:
        result = client.infer(name, inputs, parameters={"top_k": 1})
    assert result.as_numpy("predicted").tolist() == [[False, True]]
    assert len(json.loads(result.as_numpy("response")[0])["prediction"]["probabilities"]) == 1


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"image": [b"", b"x"], "text": ["hot", "hot"]}, "image of sample 1: not a readable"),
        ({"image": [b""], "text": ["hot", "hot"]}, "equal length"),
        ({"colour": ["red"]}, "colour: unknown input"),
        ({"text": [b"\xff"]}, "not UTF-8"),
        ({"text": [["a", "b"]]}, r"shape \[N\]"),
        ({"text": ["hot"] * 1001}, "limit of 1,000"),
    ],
)
def test_invalid_input_is_explained(triton_client, tensors, message):
    with pytest.raises(InferenceServerException, match=message):
        triton_client.infer(MODEL_NAME, [create_input(*item) for item in tensors.items()])


def test_damaged_binary_body_is_refused(multi_model_server):
    data = struct.pack("<I", 3) + b"hot"
    tensor = {"name": "text", "datatype": "BYTES", "shape": [1]}
    header = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": 7}}]}).encode()

    def send_body(body, header_length=None):
        headers = {"Inference-Header-Content-Length": str(header_length or len(header))}
        return multi_model_server.post(INFER_ROUTE, content=body, headers=headers).status_code

    body = header + data
    assert send_body(body) == 200
    assert {send_body(body[:end]) for end in range(len(body))} == {400}
    assert {send_body(body + b"x"), send_body(body, "x"), send_body(body, 10**12)} == {400}
    assert get_metric(multi_model_server, "requests_total", route="/v2/infer", status="400") > 0
