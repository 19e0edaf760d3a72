"""Bundles and the cache remain valid after a killed process, a full disk and an upgrade."""

import shutil
import signal
import sys
from contextlib import closing

import pytest

from examples.shapes import write_manifest
from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.inference.loading import load_predictor
from sigmafuse.inference.options import ModelOptions
from sigmafuse.training.encoders import create_preprocessor, export_encoders, load_encoders
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.feature_store import FeatureStore
from tests.support.helpers import FORMAT_3, run_command

# This limits files to 1 MB. By default, SIGXFSZ kills a process that exceeds the limit.
FILE_SIZE_LIMIT_SCRIPT = """
import resource, signal, sys
from sigmaserve.cli import main
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv.pop(1)))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
main()
"""


@pytest.mark.parametrize(
    ("backend", "precision"), [("onnx", "auto"), ("onnx", "float32"), ("torch", "float32")]
)
def test_format_3_bundle_loads_with_calibration(backend, precision):
    predictor = load_predictor(
        open_bundle(FORMAT_3), options=ModelOptions(backend, "cpu", precision)
    )
    prediction = predictor.predict(text="hot w3 w4").prediction
    assert (prediction.labels, prediction.prediction_set) == (["hot"], ["hot"])
    assert prediction.needs_review is False


@pytest.mark.parametrize("signal_handler", ["SIG_DFL", "SIG_IGN"], ids=["killed", "full"])
def test_failed_write_during_training_preserves_bundle_and_cache(
    small_encoder_paths, tmp_path, monkeypatch, signal_handler
):
    encoders = load_encoders(
        export_encoders({"text": small_encoder_paths["text"]}), open_backend(device="cpu")
    )
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/graphs").symlink_to(encoders["text"].spec.directory.parent)
    monkeypatch.setenv("SIGMASERVE_CACHE_DIR", str(tmp_path / "cache"))
    texts = [f"{'hot ' * length}wet" for length in range(200)]
    rows = [{"label": len(text) % 3, "text": text} for text in texts]
    manifest = write_manifest(tmp_path / "rows.csv", rows)
    bundle_path = shutil.copytree(FORMAT_3, tmp_path / "out")
    options = ["--out", bundle_path, "--text-encoder", small_encoder_paths["text"]]
    options += ["--precision=float32", "--device=cpu"]
    process = run_command(
        "train",
        manifest,
        *options,
        command=(sys.executable, "-B", "-c", FILE_SIZE_LIMIT_SCRIPT, signal_handler),
    )
    if signal_handler == "SIG_IGN":
        assert "error: cannot write" in process.stderr and "Traceback" not in process.stderr
    assert process.returncode == (1 if signal_handler == "SIG_IGN" else -signal.SIGXFSZ)

    predictor = load_predictor(open_bundle(bundle_path), backend=open_backend())
    assert predictor.version == open_bundle(FORMAT_3).metadata.version
    with closing(FeatureStore(max_size_gb=1)) as store:
        cache = FeatureCache(store, create_preprocessor(encoders), encoders)
        token_counts = [len(features.tokens) for features in cache.encode_contents("text", texts)]
    assert token_counts == list(range(1, 201))
    assert 0 < store.write_count < 200  # the entries that were written before the failure remain
