"""Bundles and scored tables that commit a744091 wrote must keep giving the recorded results.

See tests/bundles/README.md. A failure here is a compatibility break: do not update the fixtures.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sigmafuse.data.manifest import read_manifest
from sigmaserve import LocalClient

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "bundles"
BUNDLE_NAMES = ["format-3", "four-modalities", "multi-label", "calibrated-built-in"]
SCORED_TABLE_NAMES = ["scored.csv", "scored.jsonl"]
# Absolute tolerances by precision. The rounding of int8 activations varies between CPUs.
TOLERANCES = {"float32": 1e-4, "int8": 2e-2}


def load_expected(name):
    return json.loads((FIXTURE_DIRECTORY / "expected" / f"{name}.json").read_bytes())


def flatten_json(value, path=""):
    """Map the path of each leaf to its value, omitting the human-readable `message` fields."""
    if not (value and isinstance(value, dict | list)):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    leaves = {}
    for key, child in children:
        if key != "message":
            leaves |= flatten_json(child, f"{path}/{key}")
    return leaves


def assert_json_matches(actual, expected, tolerance):
    """Require floats to agree within `tolerance`, and all other leaves to be equal."""
    assert flatten_json(actual) == {
        path: pytest.approx(value, rel=0, abs=tolerance) if isinstance(value, float) else value
        for path, value in flatten_json(expected).items()
    }


def send_request(client, request):
    """Call the client method that a recorded request names, and return the recorded fields."""
    files = {field: FIXTURE_DIRECTORY / "inputs" / name for field, name in request["files"].items()}
    response = getattr(client, request["method"])(**files, **request["fields"])
    return response.model_dump(mode="json", exclude={"attributions", "attribution_heatmaps"})


def read_scored_rows(path):
    """Read a scored table as training does, under the field names of expected/scored.json."""
    return [
        {
            "text": row.cells["text"],
            "labels": list(row.labels),
            "is_picked": row.is_selection_biased,
        }
        for row in read_manifest(path)
    ]


@pytest.fixture(autouse=True)
def isolate_cache_directory(tmp_path, monkeypatch):
    """Use an empty cache, so that every result comes from the files in the bundle."""
    monkeypatch.setenv("SIGMASERVE_CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize(
    ("backend", "precision"), [("onnx", "float32"), ("torch", "float32"), ("onnx", "int8")]
)
@pytest.mark.parametrize("bundle_name", BUNDLE_NAMES)
def test_bundle_returns_recorded_version_and_responses(bundle_name, backend, precision):
    expected = load_expected(bundle_name)
    with LocalClient(
        FIXTURE_DIRECTORY / bundle_name,
        backend=backend,
        device="cpu",
        precision="auto" if precision == "int8" else precision,
    ) as client:
        model = client.model().model_dump(mode="json")
        responses = {
            name: send_request(client, request) for name, request in expected["requests"].items()
        }

    assert model["version"] == expected["version"]
    assert {field: model[field] for field in expected["model"]} == expected["model"]
    # A failed int8 self-test falls back to float32, which the int8 tolerance alone could accept.
    assert model["precision"] == expected["encoder_precision"][precision]
    expected_responses = {
        name: request[precision] for name, request in expected["requests"].items()
    }
    assert_json_matches(responses, expected_responses, TOLERANCES[precision])


@pytest.mark.parametrize("table_name", SCORED_TABLE_NAMES)
def test_scored_table_reads_as_recorded_rows(table_name):
    rows = read_scored_rows(FIXTURE_DIRECTORY / "scored" / table_name)
    assert rows == load_expected("scored")[table_name]["rows"]


@pytest.mark.parametrize("table_name", SCORED_TABLE_NAMES)
def test_audit_prints_recorded_figures(table_name):
    process = subprocess.run(
        [sys.executable, "-m", "sigmaserve", "audit", table_name],
        cwd=FIXTURE_DIRECTORY / "scored",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stderr
    # Only the figures are pinned, so the wording and their order may change.
    printed_figures = set(re.findall(r"\d+(?:\.\d+)?%?", process.stdout))
    expected_figures = set(load_expected("scored")[table_name]["audit"].values())
    assert expected_figures <= printed_figures, process.stdout
