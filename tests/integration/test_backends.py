"""Both back ends on the CPU against eager torch, for the built-in and a small trained model."""

import pytest
from huggingface_hub.utils import are_progress_bars_disabled

from sigmafuse.builtin.resolve import open_builtin_bundle
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.inference.loading import load_predictor
from tests.support.backends import EagerBackend, assert_matches_eager, create_mixed_samples
from tests.support.helpers import (
    fetch_result,
    start_server,
)
from tests.support.media import create_sliding_square, encode_video


@pytest.fixture(scope="module", params=["joint", "built-in"])
def bundle(request):
    if request.param == "built-in":
        return open_builtin_bundle()
    return open_bundle(request.getfixturevalue("joint_bundle"))


@pytest.fixture(scope="module")
def eager_predictor(bundle):
    return load_predictor(bundle, backend=EagerBackend())


@pytest.fixture(scope="module")
def samples(request, bundle, circle, flower):
    # Synthesizing speech needs a download, and only the built-in model transcribes its audio.
    speech = request.getfixturevalue("speech") if bundle.metadata.speech_graph else None
    return create_mixed_samples(circle, flower, speech)


@pytest.mark.parametrize("backend_name", ["onnx", "torch"])
def test_backend_matches_eager_torch(bundle, eager_predictor, samples, backend_name):
    assert_matches_eager(bundle, backend_name, "cpu", eager_predictor, samples)


def test_each_encoder_runs_once_and_only_on_present_modalities(eager_predictor, samples):
    def record_encoder_calls(batch):
        eager_predictor.backend.calls.clear()
        eager_predictor.predict_batch(
            [eager_predictor.preprocessor.preprocess(sample) for sample in batch],
            eager_predictor.label_source.default,
        )
        *encoder_calls, (_, fusion_batch_size) = eager_predictor.backend.calls
        assert fusion_batch_size == len(batch)
        return sorted(encoder_calls)

    assert record_encoder_calls(samples[:1]) == [("image-encoder", 1), ("text-encoder", 1)]
    assert record_encoder_calls(samples[1:2]) == [("text-encoder", 1)]
    assert record_encoder_calls(samples[2:3]) == [("image-encoder", 1)]
    # Texts of equal length share a batch, whatever other modalities their samples have.
    calls = record_encoder_calls([samples[0], samples[1], {"text": samples[0]["text"]}])
    assert calls == [("image-encoder", 1), ("text-encoder", 1), ("text-encoder", 2)]


def test_importing_networks_leaves_hub_progress_bars_enabled():
    assert not are_progress_bars_disabled()


def test_onnx_server_needs_no_torch_network_or_cache(joint_bundle, speech, tmp_path):
    env = {
        "PYTHONPROFILEIMPORTTIME": "1",
        "HF_HUB_OFFLINE": "1",
        "SIGMASERVE_CACHE_DIR": str(tmp_path),
    }
    with start_server(joint_bundle, "--device", "cpu", env=env) as client:
        inputs = {
            "text": "a wedge",
            "audio": speech,
            "video": encode_video(create_sliding_square()),
        }
        assert len(fetch_result(client, "/explain", **inputs)["heatmaps"]) == 3
        imported_modules = {
            line.split("|")[-1].strip() for line in client.log.read_text().splitlines()
        }
    assert "onnxruntime" in imported_modules
    assert not imported_modules & {"torch", "transformers", "huggingface_hub"}
    assert not list(tmp_path.iterdir())
