"""The request encodings and the response of `/predict`, on real servers."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from sigmafuse.modalities.registry import MODALITIES
from tests.support.helpers import encode_image, fetch_result


@pytest.mark.parametrize(
    ("server", "backend", "fields"),
    [
        ("trained_server", "onnx", {}),
        *(
            (server, backend, {"labels": ["flower", "wedge", "cloud", "orange"], "task": task})
            for server, backend in (("builtin_server", "onnx"), ("builtin_torch_server", "torch"))
            for task in ("single-label", "multi-label")
        ),
    ],
)
def test_subset_equals_request_with_only_that_subset(request, circle, server, backend, fields):
    client = request.getfixturevalue(server)
    assert client.get("/model").json()["backend"] == backend
    inputs = {"image": circle, "text": "something with three straight edges"}
    result = fetch_result(client, **inputs, **fields)
    assert list(result["subsets"]) == ["image", "text", "image+text"]
    assert result["prediction"] == result["subsets"]["image+text"]
    for name, value in inputs.items():
        subset_result = fetch_result(client, **{name: value}, **fields)
        subset = result["subsets"][name]
        for field in ("modalities", "subsets", "token_sigma"):
            assert list(subset_result[field]) == [name]
        assert subset_result["prediction"]["probabilities"] == pytest.approx(
            subset["probabilities"], abs=1e-4
        )
        assert subset_result["prediction"]["sigma"] == pytest.approx(subset["sigma"], abs=1e-4)
        assert subset["probabilities"] != pytest.approx(
            result["prediction"]["probabilities"], abs=1e-3
        )


def test_each_subset_uses_only_its_modalities(trained_server, circle):
    text = "item 500 is three sharp points"
    subsets = fetch_result(trained_server, image=circle, text=text)["subsets"]
    assert subsets["image"]["labels"] == ["circle"]
    assert subsets["text"]["labels"] == ["triangle"]
    for subset in subsets.values():
        assert subset["calibrated"]
        assert sum(subset["probabilities"].values()) == pytest.approx(1)


@pytest.mark.parametrize("server", ["trained_server", "builtin_server"])
@pytest.mark.parametrize(
    ("name", "kind"), [("image", "mask"), ("image", "noise"), ("text", "mask")]
)
def test_mean_sigma_increases_with_severity(request, circle, flower, server, name, kind):
    client = request.getfixturevalue(server)
    image = Image.open(io.BytesIO(circle if server == "trained_server" else flower))
    content = image.resize((224, 224)) if name == "image" else "item 7 is a box with four sides"
    corrupt = MODALITIES[name].corruptor_class.training_corruptions[kind]
    means = []
    for severity in (0, 0.3, 0.9):
        corrupted = corrupt(content, severity, np.random.default_rng(1))
        inputs = {name: encode_image(corrupted) if name == "image" else corrupted}
        means.append(fetch_result(client, **inputs)["token_sigma"][name]["mean"])
    assert means[0] < means[1] < means[2]


def test_spans_index_original_text(trained_server):
    text = "  Café 😀\r\nround\tDISC 東京"
    sigma = fetch_result(trained_server, text=text)["token_sigma"]["text"]
    tokens = [text[start:end] for start, end in sigma["spans"]]
    assert tokens == ["Café", "😀", "round", "DIS", "C", "東京"]
    assert sigma["shape"] == [len(sigma["values"])] == [6]


def test_long_text_is_truncated_with_warning(trained_server):
    assert fetch_result(trained_server, text="ball " * 254)["warnings"] == []
    result = fetch_result(trained_server, text="ball " * 255)
    assert result["token_sigma"]["text"]["shape"] == [254]
    assert result["warnings"] == [
        {"code": "text_truncated", "message": "Only the first 1,269 of 1,275 characters were read."}
    ]


def test_animation_uses_first_frame_with_warning(trained_server):
    first, second = (Image.new("RGB", (40, 40), color) for color in ("red", "blue"))
    still_result = fetch_result(trained_server, image=encode_image(first))
    animation_result = fetch_result(
        trained_server, image=encode_image(first, "GIF", save_all=True, append_images=[second])
    )
    assert (
        animation_result["prediction"]["probabilities"]
        == still_result["prediction"]["probabilities"]
    )
    assert still_result["warnings"] == []
    assert animation_result["warnings"][0]["code"] == "first_frame_only"


def test_json_form_and_upload_return_equal_results(trained_server, circle):
    expected = fetch_result(trained_server, image=circle, text="a wedge é")
    payload = base64.b64encode(circle).decode()
    wrapped = base64.encodebytes(circle).decode()
    url_safe = base64.urlsafe_b64encode(circle).decode()
    for image in (payload, f"data:image/png;base64,{payload}", wrapped, url_safe.rstrip("=")):
        response = trained_server.post("/predict", json={"image": image, "text": "a wedge é"})
        assert response.json() == expected
    response = trained_server.post("/predict", data={"image": payload, "text": "a wedge é"})
    assert response.json() == expected
    files = {
        "image": ("a.txt", circle, "text/plain"),
        "text": ("b.txt", "a wedge é".encode("utf-8-sig")),
    }
    assert trained_server.post("/predict", files=files).json() == expected


def test_empty_fields_count_as_missing(trained_server, circle):
    empty = {"labels": "", "task": "", "top_k": "", "include": "", "audio": ""}
    assert fetch_result(trained_server, image=b"", text="a wedge", **empty) == fetch_result(
        trained_server, text="a wedge"
    )
    assert fetch_result(trained_server, image=circle, text=" \n")["modalities"] == ["image"]


def test_top_k_and_include_trim_response(trained_server):
    full_result = fetch_result(trained_server, text="a wedge")
    trimmed_result = fetch_result(trained_server, text="a wedge", top_k=2, include="subsets")
    assert set(full_result) - set(trimmed_result) == {"token_sigma"}
    sorted_probabilities = sorted(
        full_result["prediction"]["probabilities"].items(), key=lambda item: -item[1]
    )
    for subset in (trimmed_result["prediction"], trimmed_result["subsets"]["text"]):
        assert list(subset["probabilities"].items()) == sorted_probabilities[:2]
    assert fetch_result(trained_server, text="a wedge", top_k=10**30) == full_result
    assert "subsets" not in fetch_result(trained_server, text="a wedge", include="[]")
