"""Both back ends on CUDA, with a small model that is trained on generated data."""

from sigmafuse.backends.onnx_runtime import is_device_supported
from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.inference.loading import load_predictor
from tests.support.backends import (
    EagerBackend,
    assert_float16_matches_float32,
    assert_matches_eager,
    create_mixed_samples,
    create_padded_shape_samples,
)
from tests.support.helpers import needs_gpu

pytestmark = needs_gpu


def test_auto_backend_prefers_onnx_runtime():
    backend = open_backend()
    expected_name = "onnx" if is_device_supported("cuda") else "torch"
    assert (backend.name, backend.device) == (expected_name, "cuda")


def test_backend_matches_eager_torch(joint_bundle, circle, flower, backend_name):
    bundle = open_bundle(joint_bundle)
    eager_predictor = load_predictor(bundle, backend=EagerBackend())
    samples = create_mixed_samples(circle, flower)
    assert_matches_eager(bundle, backend_name, "cuda", eager_predictor, samples)


def test_float16_matches_float32(joint_bundle, backend_name):
    samples = create_padded_shape_samples()
    predictor = assert_float16_matches_float32(joint_bundle, open_backend(backend_name), samples)
    assert (predictor.backend.name, predictor.backend.device) == (backend_name, "cuda")
    if backend_name == "torch":
        assert all(encoder.graph.captures for encoder in predictor.engine.encoders.values())
