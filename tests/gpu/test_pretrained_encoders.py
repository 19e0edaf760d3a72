"""Both back ends on CUDA with the default encoders, which these tests download."""

import pytest

from sigmafuse.backends.selection import open_backend
from sigmafuse.builtin.resolve import open_builtin_bundle
from sigmafuse.inference.loading import load_predictor
from tests.support.backends import (
    EagerBackend,
    assert_float16_matches_float32,
    assert_matches_eager,
    create_mixed_samples,
)
from tests.support.helpers import needs_gpu

pytestmark = needs_gpu


@pytest.mark.xdist_group("real")
def test_builtin_model_matches_eager_torch(circle, flower, speech, backend_name):
    bundle = open_builtin_bundle()
    eager_predictor = load_predictor(bundle, backend=EagerBackend())
    samples = create_mixed_samples(circle, flower, speech)
    assert_matches_eager(bundle, backend_name, "cuda", eager_predictor, samples)


def test_float16_matches_float32(shapes_bundle, circle):
    samples = [{"image": circle, "text": "a round disc"}]
    assert_float16_matches_float32(shapes_bundle, open_backend("torch", "cuda"), samples)
