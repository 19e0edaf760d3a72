"""The output and exit status of `sigmaserve train`."""

import re

import numpy as np
import pytest

from examples.shapes import write_manifest
from sigmafuse.bundle.calibration import Calibration, SubsetCalibration
from sigmafuse.uncertainty.learn_then_test import fit_acceptance
from sigmaserve.cli.tables import print_acceptance
from tests.support.helpers import parse_score_table, run_command


def test_train_prints_scores_for_each_subset(shapes_training):
    scores = parse_score_table(shapes_training[1].stdout)
    assert list(scores) == ["image", "text", "image+text"]
    assert min(scores.values()) >= 0.9


def test_train_prints_components_that_server_reports(shapes_training, trained_server):
    components = trained_server.get("/model").json()["components"]
    assert [component["name"] for component in components] == [
        "attention",
        "kernel_ridge",
        "lexical",
    ]
    assert components[0]["weight"] > 0.1
    assert components[0]["validation_score"] >= 0.9
    assert sum(component["weight"] for component in components) == pytest.approx(1, abs=0.002)
    for component in components:
        row = r"{name}\W+{validation_score:.3f}\W+{weight:.2f}".format(**component)
        assert re.search(row, shapes_training[1].stdout)


def test_train_refuses_output_directory_with_unrelated_files(tmp_path):
    manifest = write_manifest(tmp_path / "manifest.csv", [{"label": "a", "text": "b"}])
    process = run_command("train", manifest, "--out", tmp_path)
    assert process.returncode == 1
    assert "holds other files" in process.stderr
    assert list(tmp_path.iterdir()) == [manifest]


def strip_table_formatting(table):
    return " ".join(re.sub(r"[^\w%;\s]", "", table).split())


def test_acceptance_table_estimates_required_calibration_rows(capsys):
    acceptance = fit_acceptance(
        np.linspace(0.6, 1, 16), np.zeros(16), np.ones(16, bool), 0.1, "single-label"
    )
    print_acceptance(Calibration(subsets={"text": SubsetCalibration(acceptance=acceptance)}))
    expected_pattern = (
        r"is 14%\W+About \d more calibration rows would certify \W*error-?rate 0\.?1\b"
    )
    assert re.search(expected_pattern, strip_table_formatting(capsys.readouterr().out))


def test_acceptance_table_gives_no_row_estimate_at_chance_accuracy(joint_training):
    assert "unlikely to certify an error rate of 10%" in strip_table_formatting(
        joint_training[1].stdout
    )
