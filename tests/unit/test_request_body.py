"""A request body parses to the same fields whatever its character set and compression."""

import gzip
import json
import zlib
from urllib.parse import quote

import pytest
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

from sigmafuse.core.limits import Limits
from sigmaserve.api.body.decompression import DecompressionMiddleware
from sigmaserve.api.body.limits import get_max_body_bytes
from sigmaserve.api.body.request import read_request
from sigmaserve.api.body.tensors import decode_tensors
from sigmaserve.api.middleware.admission import PERMIT_KEY, AdmissionMiddleware
from sigmaserve.api.problems import add_exception_handlers
from sigmaserve.client.fields import build_request
from sigmaserve.client.wire_format import build_form
from sigmaserve.load_table import LoadTable
from sigmaserve.runtime.admission import AdmissionController
from sigmaserve.settings import Settings
from sigmaserve.telemetry.metrics import Metrics

LIMITS = Limits(max_file_bytes=10**6, max_labels=10)
TEXT = "верните деньги"
JSON_TYPE = "application/json"
FORM_TYPE = "application/x-www-form-urlencoded"
JSON_BODY = json.dumps({"text": TEXT}).encode()


@pytest.fixture(scope="module")
def client():
    app, max_body_bytes = FastAPI(), get_max_body_bytes(LIMITS)
    add_exception_handlers(app)

    @app.post("/predict")
    async def echo_fields(request: Request):
        fields = await read_request(request, LIMITS)
        reserved_bytes = request.scope[PERMIT_KEY].reserved_bytes
        return {"text": fields.text, "labels": fields.labels, "reserved_bytes": reserved_bytes}

    admission = AdmissionController(Settings(), Metrics(), LoadTable())
    app.add_middleware(AdmissionMiddleware, admission=admission, max_body_bytes=max_body_bytes)
    app.add_middleware(DecompressionMiddleware, max_body_bytes=max_body_bytes)
    with TestClient(app) as client:
        yield client


def post_body(client, content, content_type=JSON_TYPE, encoding="identity"):
    headers = {"Content-Type": content_type, "Content-Encoding": encoding}
    return client.post("/predict", content=content, headers=headers)


def post_text_in_each_form(client, content, charset=None):
    parameter = f"; charset={charset}" if charset else ""
    return [
        post_body(client, b"text=" + quote(content).encode(), FORM_TYPE + parameter),
        *(
            client.post("/predict", files={"text": (file_name, content, f"text/plain{parameter}")})
            for file_name in (None, "ticket.txt")
        ),
    ]


def test_unquoted_utf8_form_is_decoded(client):
    assert post_body(client, f"text={TEXT}".encode(), FORM_TYPE).json()["text"] == TEXT


@pytest.mark.parametrize(
    ("content", "charset", "expected"),
    [
        (TEXT.encode(), None, TEXT),
        (TEXT.encode(), "ISO-8859-1", TEXT),
        (TEXT.encode("cp1251"), "windows-1251", TEXT),
        (TEXT.encode("utf-16-le"), "UTF-16LE", TEXT),
        ("café".encode("latin-1"), "ISO-8859-1", "café"),
        ("a 😀".encode()[:-1], None, "a \ufffd"),
        ("a \ud83d b".encode(errors="surrogatepass"), None, "a \ufffd b"),
    ],
)
def test_form_text_is_decoded(client, content, charset, expected):
    responses = post_text_in_each_form(client, content, charset)
    assert [response.json().get("text") for response in responses] == [expected] * 3


@pytest.mark.parametrize(
    ("content", "charset"),
    [
        (TEXT.encode("cp1251"), None),
        (TEXT.encode("cp1251"), "utf-8"),
        (TEXT.encode("cp1251"), "punycode"),
        ("café".encode("latin-1"), None),
        ("refund".encode("utf-16-le"), None),
    ],
)
def test_undeclared_encoding_is_refused(client, content, charset):
    for response in post_text_in_each_form(client, content, charset):
        assert response.status_code == 422
        assert response.json()["detail"].startswith("text: the value is not UTF-8")


def test_surrogates_are_replaced(client):
    fields = {"text": "a \ud83d", "labels": ["\ude00b", "c"]}
    for response in (
        post_body(client, json.dumps(fields)),
        client.post("/predict", files=build_form(build_request(fields))),
    ):
        assert response.json().items() >= {"text": "a \ufffd", "labels": ["\ufffdb", "c"]}.items()


def test_tensor_with_surrogate_is_parsed():
    tensor = {"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": [["a \ud83d"]]}
    _, tensors = decode_tensors(json.dumps({"inputs": [tensor]}).encode(), LIMITS, None)
    assert tensors == {"text": ["a \ud83d"]}


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (gzip.compress(JSON_BODY), "gzip"),
        (gzip.compress(JSON_BODY[:9]) + gzip.compress(JSON_BODY[9:]), "GZIP"),
        (zlib.compress(JSON_BODY), "deflate"),
        (JSON_BODY, "UTF-8"),
    ],
    ids=["gzip", "two members", "deflate", "character set"],
)
def test_compressed_json_is_decoded(client, content, encoding):
    assert post_body(client, content, encoding=encoding).json()["text"] == TEXT


def test_decompressed_bytes_are_reserved(client):
    request = client.build_request("POST", "/", files={"image": bytes(900_000), "text": b"a"})
    content = request.read()
    response = post_body(client, gzip.compress(content), request.headers["content-type"], "gzip")
    assert response.json() == {"text": "a", "labels": None, "reserved_bytes": len(content)}


@pytest.mark.parametrize(
    ("content", "encoding", "status", "cause"),
    [
        (gzip.compress(JSON_BODY)[:-3], "gzip", 400, "truncated"),
        (JSON_BODY, "gzip", 400, "not in the format"),
        (gzip.compress(JSON_BODY), "identity", 415, "send `Content-Encoding: gzip`"),
        (JSON_BODY, "br", 415, "`Content-Encoding: br` is not supported"),
        (gzip.compress(bytes(10**7)) * 100, "gzip", 413, "above the limit"),
        (bytes(3 * 10**6), "gzip", 413, "at least 3,000,000 bytes"),
        (gzip.compress(b"") * 10_001, "gzip", 413, "gzip members"),
    ],
    ids=["truncated", "plain", "undeclared", "brotli", "expansion", "length", "members"],
)
def test_invalid_compressed_body_is_refused(client, content, encoding, status, cause):
    response = post_body(client, content, encoding=encoding)
    assert response.status_code == status
    assert cause in response.json()["detail"]
