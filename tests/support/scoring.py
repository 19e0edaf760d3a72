"""Creates and scores small tables for the tests of `sigmaserve predict`."""

import json

import numpy as np

from examples.shapes import write_manifest
from tests.support.helpers import FORMAT_3, read_csv, run_scoring


def score_and_read(input_path, output_path, bundle=FORMAT_3, **options):
    """Score `input_path`, and return the rows of `output_path` as dictionaries."""
    run_scoring(input_path, output_path, bundle, **options)
    if output_path.suffix == ".csv":
        return read_csv(output_path)
    return [json.loads(line) for line in output_path.read_bytes().splitlines()]


def write_text_table(path, row_count):
    words = np.random.default_rng(0).choice(["hot", "wet", "w1", "w2", "w3"], (row_count, 4))
    return write_manifest(path, [{"text": " ".join(row_words)} for row_words in words])
