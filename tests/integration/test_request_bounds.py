"""Oversized lists, nesting, headers and non-media fields are refused within a memory cap."""

import base64
import json
import resource
import socket
from http.client import HTTPResponse
from urllib.parse import urlencode

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sigmafuse.core.limits import Limits
from sigmaserve.api.body.forms import parse_urlencoded_body
from sigmaserve.api.body.json_body import parse_json_body
from tests.support.helpers import FORMAT_3, fetch_result, start_server

MEMORY_HEADROOM_BYTES = 400 * 2**20
JSON, FORM = "application/json", "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data; boundary=b"
PART_TEMPLATE = b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'


@pytest.fixture(scope="module")
def capped_server():
    with start_server(FORMAT_3, "--device", "cpu") as client:
        fetch_result(client, text="hot")
        for process in psutil.Process(client.process.pid).children():
            limit = process.memory_info().data + MEMORY_HEADROOM_BYTES
            process.rlimit(resource.RLIMIT_DATA, (limit, limit))
        yield client


def build_multipart(*parts):
    return b"".join(PART_TEMPLATE % part for part in parts) + b"--b--\r\n"


OVERSIZED_BODIES = {
    "include": (JSON, lambda: b'{"text":"a","include":[%b1]}' % (b"1," * 3 * 10**6), "include"),
    "labels": (JSON, lambda: b'{"text":"a","labels":[%b1]}' % (b"1," * 3 * 10**6), "labels"),
    "nested lists": (JSON, lambda: b'{"labels":[%b1]}' % (b"[]," * 10**6), "labels"),
    "keys": (JSON, lambda: b"{%b}" % (b'"a":1,' * 10**6), "body"),
    "media list": (JSON, lambda: b'{"image":[%b1]}' % (b"[]," * 10**7), "image"),
    "text": (JSON, lambda: b'{"text":"%b"}' % (b"a" * 50 * 10**6), "text"),
    "form fields": (FORM, lambda: b"a&" * 10**7, "body"),
    "form escapes": (FORM, lambda: b"text=" + b"%41" * 10**7, "text"),
    "form list": (FORM, lambda: b'include=["a",%b1]' % (b"1," * 10**6), "include"),
    "multipart text": (MULTIPART, lambda: build_multipart((b"text", b"a" * 50 * 10**6)), "text"),
    "multipart lists": (
        MULTIPART,
        lambda: build_multipart(*[(b"labels", b'["a",%b1]' % (b"1," * 1500))] * 1000),
        "labels",
    ),
}


@pytest.mark.parametrize("name", OVERSIZED_BODIES)
def test_oversized_body_is_refused(capped_server, name):
    content_type, build_body, field = OVERSIZED_BODIES[name]
    headers = {"Content-Type": content_type}
    response = capped_server.post("/predict", content=build_body(), headers=headers)
    assert (response.status_code, response.json()["field"]) == (413, field)


def test_whitespace_in_base64_allocates_no_list(capped_server):
    response = capped_server.post("/predict", json={"image": "AB CD " * 6 * 10**6})
    assert "takes only text" in response.json()["detail"]


@pytest.mark.parametrize(
    ("target", "headers", "status"),
    [
        (b"/health/live", b"X-Padding: %b\r\n" % (b"a" * 60_000), 200),
        (b"/health/live", b"X-Padding: %b\r\n" % (b"a" * 70_000), 431),
        (b"/health/live", b"X-Padding: %b\r\n" % (b"a" * 2**24), 431),
        (b"/health/live", b"X: a\r\n" * 20_000, 431),
        (b"/health/live?" + b"a" * 70_000, b"", 431),
    ],
    ids=["below the limit", "above the limit", "16 MiB", "many headers", "long URL"],
)
def test_header_limit(capped_server, target, headers, status):
    url = capped_server.base_url
    with socket.create_connection((url.host, url.port), 60) as connection:
        connection.sendall(b"GET %b HTTP/1.1\r\nHost: localhost\r\n%b\r\n" % (target, headers))
        with HTTPResponse(connection) as response:
            response.begin()
            assert response.status == status


def test_header_limit_applies_to_each_request_of_a_connection(capped_server):
    headers = {"X-Padding": "a" * 40_000}
    statuses = [capped_server.get("/health/live", headers=headers).status_code for _ in range(3)]
    assert statuses == [200] * 3


SPECIAL_CHARACTER_TEXT = st.lists(
    st.sampled_from(['"', "\\", "[", "{", ",", '"image":"', "%", "&", "+", "é", "😀"]), min_size=1
).map("".join)


@given(text=SPECIAL_CHARACTER_TEXT, image=st.binary(min_size=1), escapes_unicode=st.booleans())
def test_valid_bodies_pass_the_scan_unchanged(text, image, escapes_unicode):
    fields = {"text": text * 20, "image": base64.b64encode(image).decode()}
    limits = Limits(max_text_characters=len(fields["text"]))
    json_body = json.dumps(fields, ensure_ascii=escapes_unicode).replace("/", "\\/")
    for request in (
        parse_json_body(json_body.encode(), limits),
        parse_urlencoded_body(urlencode(fields).encode(), limits),
    ):
        assert (request.text, request.image) == (fields["text"], image)


def test_body_at_every_limit_is_accepted():
    limits = Limits()
    fields = {
        "image": "A" * 10**7,
        "text": "😀" * limits.max_text_characters,
        "labels": ["😀" * 300] * limits.max_labels,
    }
    request = parse_json_body(json.dumps(fields, indent=2).encode(), limits)
    assert (request.text, request.labels) == (fields["text"], fields["labels"])
