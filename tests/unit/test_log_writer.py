"""The background writer of the JSON log."""

import logging
import os

from sigmaserve.telemetry.log_writer import BackgroundHandler


def test_writers_that_share_a_pipe_never_split_a_line():
    read_descriptor, write_descriptor = os.pipe()
    expected_lines, line_count = [letter * 150 for letter in "abcd"], 3000
    for line in expected_lines:
        handler = BackgroundHandler(write_descriptor)
        for _ in range(line_count):
            handler.handle(logging.makeLogRecord({"msg": line}))
    with os.fdopen(read_descriptor) as pipe:
        lines = [pipe.readline().strip() for _ in range(len(expected_lines) * line_count)]
    os.close(write_descriptor)
    assert set(lines) == set(expected_lines)
