"""Replacing a bundle: locking, conflicts, the inherited error rate and permissions."""

import shutil

import pytest

from examples.shapes import write_manifest
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.bundle.writer import open_bundle_writer
from sigmafuse.core.errors import BundleError, ManifestError
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.recalibrate import calibrate
from sigmafuse.training.train import train
from tests.support.fast_training import FAST_HYPERPARAMETERS
from tests.support.helpers import FORMAT_3, edit_metadata_file, run_command


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(FORMAT_3, tmp_path / "bundle")


@pytest.fixture
def manifest(tmp_path):
    labels = ["hot", "wet"] * 40
    rows = [
        {"label": label, "text": f"{label} w{index % 30} w{index // 30} same"}
        for index, label in enumerate(labels)
    ]
    return write_manifest(tmp_path / "manifest.csv", rows)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_error_rate(bundle):
    return open_bundle(bundle).metadata.calibration.error_rate


def test_replacement_keeps_error_rate_and_permissions(
    small_encoder_paths, bundle, manifest, caplog
):
    calibrate(open_bundle(bundle), manifest, error_rate=0.05)
    (bundle / "bundle.json").chmod(0o600)
    train(
        manifest,
        bundle,
        TrainingOptions(
            encoders=small_encoder_paths, hyperparameters=FAST_HYPERPARAMETERS, corrupted_rows=8
        ),
    )
    assert get_error_rate(bundle) == 0.05
    assert "Keeping the error rate 0.05" in caplog.text
    assert {path.stat().st_mode & 0o777 for path in read_files(bundle)} == {0o600}

    calibrate(open_bundle(FORMAT_3), manifest, bundle)
    assert get_error_rate(bundle) == 0.05
    calibrate(open_bundle(bundle), manifest, error_rate=0.2)
    assert get_error_rate(bundle) == 0.2


@pytest.mark.parametrize("command", ["train", "calibrate"])
def test_concurrent_writer_is_rejected(bundle, manifest, command):
    arguments = {"train": (manifest, "--out", bundle), "calibrate": (bundle, manifest)}[command]
    expected = read_files(bundle)
    with open_bundle_writer(bundle):
        process = run_command(command, *arguments)
    assert (process.returncode, "is writing" in process.stderr) == (1, True)
    assert read_files(bundle) == expected


def test_writer_rejects_version_that_it_did_not_read(bundle, manifest):
    stale_bundle = open_bundle(bundle)
    with open_bundle_writer(bundle) as writer:
        edit_metadata_file(bundle, lambda metadata: metadata["labels"].reverse())
        expected = read_files(bundle)
        with pytest.raises(BundleError, match="changed after this command read it"):
            writer.write(stale_bundle.metadata)
    for output_path in (None, bundle):
        with pytest.raises(BundleError, match="changed after this command read it"):
            calibrate(stale_bundle, manifest, output_path)
    assert read_files(bundle).items() <= expected.items()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bundle.json", '{"name": "my web bundle", "format": 3}'),
        ("bundle.json", "[]"),
        ("bundle.json", "not JSON"),
        ("bundle.json", f'{{"format": 99, "fusion_graph": "fusion-{"0" * 32}"}}'),
        ("graphs/plot.svg", "<svg/>"),
    ],
)
def test_directory_that_is_not_a_bundle_is_rejected(tmp_path, manifest, name, content):
    path = tmp_path / "project" / name
    path.parent.mkdir(parents=True)
    path.write_text(content)
    with pytest.raises(BundleError, match="choose a new directory or an existing bundle"):
        train(manifest, tmp_path / "project")
    assert read_files(tmp_path / "project") == {path: content.encode()}


def test_failed_first_run_leaves_no_directory(tmp_path):
    with pytest.raises(ManifestError):
        train(tmp_path / "missing.csv", tmp_path / "bundle")
    assert not list(tmp_path.iterdir())
