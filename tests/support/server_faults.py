"""Starts `faulty_server.py`, sends it partial requests, and reads its event log."""

import json
import socket
import sys
from contextlib import closing, contextmanager
from http.client import HTTPResponse

from tests.support.helpers import (
    ROOT,
    get_metric,
    start_server,
    wait_until,
)

FAULTY_COMMAND = (sys.executable, ROOT / "tests/support/faulty_server.py")


def start_faulty_server(bundle, *options, cwd=None):
    return start_server(bundle, "--device", "cpu", *options, command=FAULTY_COMMAND, cwd=cwd)


def wait_for_admitted_count(client, count):
    wait_until(lambda: get_metric(client, "admitted_requests") == count)


def read_events(client, name):
    lines = [json.loads(line) for line in client.log.read_text().splitlines() if line[:1] == "{"]
    return [line for line in lines if line["event"] == name]


@contextmanager
def open_request(client, content_length, body=b""):
    """Send a request's headers and `body`, which may be shorter than `content_length`."""
    with socket.create_connection((client.base_url.host, client.base_url.port), 60) as connection:
        headers = (
            f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {content_length}"
        )
        connection.sendall(f"POST /predict HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body)
        yield connection


def read_status_and_retry_after(connection):
    with closing(HTTPResponse(connection)) as response:
        response.begin()
        return response.status, response.getheader("retry-after")
