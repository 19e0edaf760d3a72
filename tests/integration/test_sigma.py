"""The built-in model's sigma, on corruptions that were held out of its training."""

import numpy as np
import pytest

from sigmafuse.backends.selection import open_backend
from sigmafuse.builtin.resolve import open_builtin_bundle
from sigmafuse.engine.messages import EngineRequest
from sigmafuse.evaluation.corruption import compute_auroc
from sigmafuse.inference.loading import load_predictor
from sigmafuse.modalities.decoding import decode_input
from sigmafuse.modalities.registry import MODALITIES

TEXT = "The old harbour wakes slowly, and fishermen carry their heavy nets down to the boats."
SATURATING_KINDS = ("scratches", "mojibake")  # sigma reaches its maximum below severity 1
HELD_OUT_CORRUPTIONS = [
    (name, kind)
    for name in ("image", "text", "audio")
    for kind in MODALITIES[name].corruptor_class.held_out_corruptions
]


@pytest.fixture(scope="module")
def predictor():
    return load_predictor(open_builtin_bundle(), backend=open_backend(device="cpu"))


def compute_token_sigma(predictor, name, content):
    sample = {name: predictor.preprocessor.processors[name].process(content)}
    request = EngineRequest([sample], predictor.label_source.default.fusion_inputs)
    [output] = predictor.engine.run(request)
    return output.token_sigma[name]


@pytest.mark.parametrize(("name", "kind"), HELD_OUT_CORRUPTIONS)
def test_sigma_increases_with_severity_and_locates_corruption(
    predictor, temple, speech, name, kind
):
    raw = {"image": temple, "text": TEXT, "audio": speech}[name]
    content = decode_input(name, raw, predictor.preprocessor.limits)
    corruptor = predictor.preprocessor.corruptors[name]

    def compute_mean_sigma(severity):
        corrupted = corruptor.corrupt(content, kind, severity, np.random.default_rng(0))
        return compute_token_sigma(predictor, name, corrupted).mean()

    clean_sigma, light_sigma, heavy_sigma = map(compute_mean_sigma, (0, 0.4, 1))
    assert clean_sigma < min(light_sigma, heavy_sigma)
    assert light_sigma < heavy_sigma or kind in SATURATING_KINDS

    half_corrupted, is_corrupted = corruptor.corrupt_half(content, kind, np.random.default_rng(0))
    sigma = compute_token_sigma(predictor, name, half_corrupted)
    assert compute_auroc(sigma[~is_corrupted], sigma[is_corrupted]) > 0.75
