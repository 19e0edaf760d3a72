"""Each refusal is a problem document that names the field and the cause."""

import numpy as np
import pytest
from PIL import Image

from tests.support.helpers import encode_image, post_form, start_server
from tests.support.media import encode_audio


def assert_problem(response, status, field, cause):
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert response.status_code == problem["status"] == status
    assert problem.get("field") == field
    assert cause in problem["detail"]


@pytest.mark.parametrize("route", ["/predict", "/explain"])
def test_request_without_modality_is_refused(trained_server, route):
    for response in (
        trained_server.post(route),
        trained_server.post(route, json={}),
        post_form(trained_server, route, b"", text=" "),
    ):
        assert_problem(response, 422, "image, text", "no modality")


def test_unreadable_image_is_not_treated_as_missing(trained_server, flower):
    assert_problem(
        post_form(trained_server, image=b"hello", text="a wedge"), 422, "image", "not a readable"
    )
    assert_problem(
        post_form(trained_server, image=flower[:5000], text="a wedge"), 422, "image", "truncated"
    )


def test_truncated_multipart_body_is_refused(trained_server):
    part_template = '--b\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n{}'
    body = part_template.format("text", "", "a wedge\r\n") + part_template.format(
        "image", '; filename="a"', "GIF89a"
    )
    response = trained_server.post(
        "/predict", content=body, headers={"Content-Type": "multipart/form-data; boundary=b"}
    )
    assert response.status_code == 400
    assert response.headers["content-type"] == "application/problem+json"


@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        ('{"text": "a", "audio": "AAAA"}', "audio", "takes only image, text"),
        ('{"video": "AAAA"}', "video", "takes only image, text"),
        ('{"text": "a", "video_sound": "loud"}', "video_sound", "boolean"),
        ('{"image": "photos/my photo.jpg"}', "image", "never opened"),
        ('{"image": "", "image": "AAAA"}', "image", "more than once"),
        ('{"image": 5}', "image", "bytes"),
        ('{"text": ["a"]}', "text", "string"),
        ('{"text": "\\ud800"}', "text", "invisible"),
        ('{"text": "\\u200b"}', "text", "invisible"),
        ('{"text": "a", "labels": ["\\udc00"]}', "labels", "trained model"),
        ('{"txt": "a"}', "txt", "unknown field"),
        ('{"\\ud800": "a"}', r"\ud800", "unknown field"),
        ('{"text": "a", "top_k": 0}', "top_k", "greater than 0"),
        ('{"text": "a", "include": ["all"]}', "include", "token_sigma"),
        ('{"text": "a", "labels": ["x", "y"]}', "labels", "trained model"),
        ('{"text": "a", "task": "multi-label"}', "task", "trained as single-label"),
        ('{"text": ', "body", "not valid JSON"),
        pytest.param("[" * 100_000, "body", "nested deeper", id="deep"),
        ("[]", "body", "JSON object"),
    ],
)
def test_invalid_json_body_is_refused(trained_server, body, field, cause):
    response = trained_server.post(
        "/predict", content=body, headers={"Content-Type": "application/json"}
    )
    assert_problem(response, 422, field, cause)


def test_invalid_form_is_refused(trained_server, circle):
    duplicate_response = trained_server.post(
        "/predict", files=[("image", circle), ("image", circle)]
    )
    assert_problem(duplicate_response, 422, "image", "more than once")
    assert_problem(
        trained_server.post("/predict", files={"audio": b"RIFF"}), 422, "audio", "takes only"
    )
    assert_problem(
        trained_server.post("/predict", files={"text": b"\xff\xfe"}), 422, "text", "UTF-8"
    )
    assert_problem(
        trained_server.post("/predict", data={"image": "photo.jpg"}), 422, "image", "put @"
    )
    assert_problem(
        post_form(trained_server, "/predict?top_k=1", text="a"), 422, "top_k", "in the body"
    )
    raw_body_response = trained_server.post(
        "/predict", content=circle, headers={"Content-Type": "image/png"}
    )
    assert_problem(raw_body_response, 415, None, "multipart/form-data")
    assert_problem(trained_server.get("/predict"), 405, None, "Not Allowed")


@pytest.mark.parametrize(
    ("labels", "status", "cause"),
    [
        (["cat,dog"], 422, "nothing to choose"),
        (["cat", "1 " * 100], 413, "64 tokens"),
        (["cat", "x" * 301], 413, "limit is 300"),
        ([str(number) for number in range(1001)], 413, "limit is 1,000"),
        ('["cat", ', 422, "not valid JSON"),
    ],
)
def test_invalid_labels_are_refused(builtin_server, labels, status, cause):
    assert_problem(post_form(builtin_server, text="a", labels=labels), status, "labels", cause)


def test_configured_limits_are_enforced(joint_bundle):
    options = ("--max-file-bytes", 1000, "--max-image-pixels", 100, "--max-labels", 1)
    options += ("--max-seconds", 1)
    with start_server(
        joint_bundle, *options, env={"SIGMASERVE_MAX_TEXT_CHARACTERS": "10"}
    ) as client:
        largest_image = encode_image(Image.new("1", (10, 10)))
        assert post_form(client, image=largest_image, text="x" * 10).status_code == 200
        assert_problem(
            post_form(client, image=encode_image(Image.new("1", (11, 10)))), 413, "image", "11 x 10"
        )
        assert_problem(post_form(client, image=b"x" * 1001), 413, "image", "limit is 1,000")
        long_silence = encode_audio(np.zeros(16_000), 8000, "adts", "aac")
        assert_problem(post_form(client, audio=long_silence), 413, "audio", "limit of 1 seconds")
        assert_problem(post_form(client, video=b"x" * 1001), 413, "video", "limit is 1,000")
        assert_problem(post_form(client, text=b"x" * 5000), 413, "text", "limit of 4,216 bytes")
        assert_problem(client.post("/predict", json={"video": "A" * 6000}), 413, "body", "limit")
        assert_problem(post_form(client, text="x" * 11), 413, "text", "limit is 10")
        assert_problem(post_form(client, image=b"x" * 20_000), 413, "body", "limit")
        assert_problem(client.post("/predict", content=iter([b"x" * 20_000])), 413, "body", "limit")
