"""Recalibration of an existing bundle, by `sigmaserve calibrate` and the Python API."""

import pytest

from examples.shapes import write_manifest
from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.core.errors import BundleError, ManifestError
from sigmafuse.inference.loading import load_predictor
from sigmafuse.training.held_out import load_held_out
from sigmafuse.training.options import HeldOutOptions
from sigmafuse.training.recalibrate import calibrate
from tests.support import joint_task
from tests.support.helpers import edit_metadata_file, run_command

pytestmark = pytest.mark.usefixtures("small_encoder_paths")


def write_text_manifest(directory, labels):
    rows = [
        {"label": label, "text": f"same w1 {'w2 ' * index}"} for index, label in enumerate(labels)
    ]
    return write_manifest(directory / "texts.csv", rows)


def test_calibrate_restores_calibration_after_reference_mismatch(joint_copy, joint_bundle):
    def perturb_reference(metadata):
        metadata["references"][0]["outputs"][0] += 0.05

    edit_metadata_file(joint_copy, perturb_reference)
    options = ("--backend", "torch", "--device", "cpu", "--error-rate", 0.2)
    process = run_command("calibrate", joint_copy, joint_bundle.parent / "manifest.csv", *options)
    assert process.returncode == 0, process.stderr
    # Of the training manifest, only the rows of the calibration split are used.
    assert "Excluding 510 rows" in process.stderr and "90 calibration rows" in process.stderr
    assert "at 20% error" in process.stdout

    before, after = open_bundle(joint_bundle).metadata, open_bundle(joint_copy)
    assert (after.metadata.graph_names, after.metadata.rows) == (before.graph_names, before.rows)
    predictor = load_predictor(after, backend=open_backend("torch", "cpu"))
    assert predictor.predict(text="same w1").prediction.calibrated
    assert (predictor.calibration.error_rate, predictor.version != before.version) == (0.2, True)


def test_calibrating_on_misclassified_rows_disables_acceptance(joint_bundle, tmp_path):
    rows = [row | {"label": "01"} for row in joint_task.create_rows(tmp_path, 40, seed=1)]
    manifest, bundle = write_manifest(tmp_path / "new.csv", rows), open_bundle(joint_bundle)
    calibration = calibrate(bundle, manifest, tmp_path / "out")
    full_subset = "image+text+audio+video"
    assert calibration.subsets[full_subset].acceptance.share == 0
    assert (
        open_bundle(joint_bundle).metadata.calibration.subsets[full_subset].acceptance.share > 0.5
    )
    with pytest.raises(ManifestError, match=r"none of the rows .* can be test rows"):
        load_held_out(manifest, open_bundle(tmp_path / "out").metadata, "test", HeldOutOptions())


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["00"] * 20 + ["cat"], "row 22: label: the model has no label 'cat'"),
        (["00"] * 20 + ["00|01"], "row 22: label: several"),
        (["00"] * 9, "requires at least 10 rows"),
        (["00", "01"] * 10, "too few rows for the subsets audio, .* would be lost"),
    ],
)
def test_rejected_manifest_leaves_bundle_unchanged(joint_copy, tmp_path, labels, message):
    before = (joint_copy / "bundle.json").read_bytes()
    with pytest.raises(ManifestError, match=message):
        calibrate(open_bundle(joint_copy), write_text_manifest(tmp_path, labels))
    assert (joint_copy / "bundle.json").read_bytes() == before


def test_damaged_int8_graph_is_rejected(joint_copy, joint_bundle):
    bundle = open_bundle(joint_copy)
    for graph in bundle.metadata.int8.graphs.values():
        weights = bundle.get_graph_path(graph) / "graph.onnx.data"
        weights.write_bytes(bytes(weights.stat().st_size))
    with pytest.raises(BundleError, match=r"int8 graphs .* are damaged"):
        calibrate(bundle, joint_bundle.parent / "manifest.csv")


@pytest.mark.parametrize("error_rate", [0, 1, 5])
def test_error_rate_outside_open_unit_interval_is_rejected(error_rate):
    process = run_command("calibrate", "model", "rows.csv", "--error-rate", error_rate)
    assert (process.returncode, "between 0 and 1" in process.stderr) == (2, True)
