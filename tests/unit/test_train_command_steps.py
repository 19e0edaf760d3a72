"""The steps of `sigmaserve train` before and after the training, which a stub replaces."""

import shutil
from pathlib import Path
from types import SimpleNamespace

from PIL import Image

from sigmafuse.bundle.calibration import Calibration
from sigmafuse.training.train import TrainingReport
from sigmaserve.cli import app

SCORED_TABLE_PATH = Path(__file__).parents[1] / "bundles/scored/scored.csv"


def run_train_command(monkeypatch, on_train, *arguments):
    def train_stub(*train_arguments):
        on_train()
        metadata = SimpleNamespace(task="single-label", modalities=["text"], components=[])
        return TrainingReport(metadata, Calibration(), {}, 0)

    monkeypatch.setattr("sigmafuse.training.train.train", train_stub)
    # The command changes this setting, and monkeypatch restores it after the test.
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    app.main(["train", "--out", "unused", *map(str, arguments)], standalone_mode=False)


def test_audit_is_printed_if_manifest_is_deleted_during_training(monkeypatch, tmp_path, capsys):
    manifest_path = Path(shutil.copy(SCORED_TABLE_PATH, tmp_path))
    run_train_command(monkeypatch, manifest_path.unlink, manifest_path)
    assert f"error rate among accepted predictions in {manifest_path}" in capsys.readouterr().out


def test_pixel_limit_is_applied_before_training(monkeypatch):
    pixel_limits = []
    run_train_command(
        monkeypatch,
        lambda: pixel_limits.append(Image.MAX_IMAGE_PIXELS),
        SCORED_TABLE_PATH,
        "--max-image-pixels=500000000",
    )
    assert pixel_limits == [500_000_000]
