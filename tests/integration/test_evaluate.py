"""The metrics and the report that `sigmaserve evaluate` writes."""

import json
import re
from html import escape

import pytest

from sigmafuse.evaluation.metrics import Metrics
from sigmafuse.evaluation.report import render_report
from sigmafuse.modalities.registry import MODALITIES
from tests.support.helpers import parse_score_table, run_command


@pytest.fixture(scope="module")
def evaluation(joint_bundle, small_encoders, tmp_path_factory):
    output_directory, manifest = (
        tmp_path_factory.mktemp("report"),
        joint_bundle.parent / "manifest.csv",
    )
    options = ("--out", output_directory, "--corrupted-rows", 3, "--device", "cpu")
    process = run_command("evaluate", joint_bundle, manifest, *options, env=small_encoders[1])
    assert process.returncode == 0, process.stderr
    return (
        json.loads((output_directory / "metrics.json").read_text()),
        output_directory / "report.html",
        process,
    )


def test_only_test_split_of_training_is_scored(evaluation, joint_training):
    metrics, _, process = evaluation
    assert metrics["rows"] == 90
    assert len(metrics["subsets"]) == 15
    assert parse_score_table(process.stdout) == parse_score_table(joint_training[1].stdout) != {}


def test_curve_endpoints_match_subset_scores(evaluation):
    metrics, _, _ = evaluation
    full_subset = metrics["subsets"]["image+text+audio+video"]
    assert len(metrics["missing"]) == 5
    for curve in metrics["missing"].values():
        assert curve["scores"][0] == pytest.approx(full_subset["accuracy"])
        assert curve["scores"][-1] < curve["area"] < curve["scores"][0]
    assert full_subset["error_by_share"][-1] == pytest.approx([1, 1 - full_subset["accuracy"]])
    by_label = full_subset["sets_by_label"].values()
    mean_coverage = sum(sets["coverage"] * sets["rows"] for sets in by_label) / full_subset["rows"]
    assert mean_coverage == pytest.approx(full_subset["sets"]["0.9"]["coverage"])


def test_every_corruption_is_measured(evaluation):
    curves = evaluation[0]["damage"]
    trained_on = {(curve["modality"], curve["kind"]): curve["trained_on"] for curve in curves}
    corruptors = {name: modality.corruptor_class for name, modality in MODALITIES.items()}
    assert trained_on == {
        (name, kind): kind in corruptor.training_corruptions
        for name, corruptor in corruptors.items()
        for kind in (*corruptor.training_corruptions, *corruptor.held_out_corruptions)
    }
    assert not any(trained_on[key] for key in [("image", "JPEG"), ("audio", "clipping")])


def test_report_is_self_contained(evaluation):
    metrics, report, _ = evaluation
    sources = re.findall(r'(?:src|href)="([^;]*)', report.read_text())
    assert set(sources) == {"data:image/svg+xml", "data:image/png"}
    assert sources.count("data:image/png") == len(metrics["mistakes"]) == 8


def test_report_escapes_labels_and_model_name(evaluation):
    markup, fields = "<script>x</script>", evaluation[0] | {"damage": []}
    fields = json.loads(json.dumps(fields).replace('"01"', f'"{markup}"').replace("joint", markup))
    fields["mistakes"] = [mistake | {"heatmaps": b""} for mistake in fields["mistakes"]]
    page = render_report(Metrics(**fields))
    assert markup not in page and page.count(escape(markup)) > 3
