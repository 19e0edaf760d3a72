"""On CUDA, the golden bundles must return the probabilities that were recorded in float32."""

import pytest

from sigmaserve import LocalClient
from tests.integration.test_golden_bundles import (
    BUNDLE_NAMES,
    FIXTURE_DIRECTORY,
    assert_json_matches,
    load_expected,
    send_request,
)
from tests.support.helpers import needs_gpu

pytestmark = [needs_gpu, pytest.mark.parametrize("bundle_name", BUNDLE_NAMES)]

TOLERANCES = {"float32": 1e-4, "float16": 1e-2}


def get_probabilities(response):
    """Return the probabilities by subset. A request with `include` may have only `prediction`."""
    subsets = {"prediction": response["prediction"], **response.get("subsets", {})}
    return {key: subset["probabilities"] for key, subset in subsets.items()}


def assert_matches_recorded_probabilities(bundle_name, backend_name, precision):
    requests = load_expected(bundle_name)["requests"]
    with LocalClient(
        FIXTURE_DIRECTORY / bundle_name,
        backend=backend_name,
        device="cuda",
        precision="float32" if precision == "float32" else "auto",
    ) as client:
        model = client.model()
        actual = {
            name: get_probabilities(send_request(client, request))
            for name, request in requests.items()
        }

    assert (model.backend, model.device) == (backend_name, "cuda")
    # A failed float16 self-test falls back to float32, which the tolerance alone would accept.
    for modality, actual_precision in model.precision.items():
        is_float32_only = (backend_name, modality) == ("onnx", "audio")
        assert actual_precision == ("float32" if is_float32_only else precision)
    expected = {name: get_probabilities(request["float32"]) for name, request in requests.items()}
    assert_json_matches(actual, expected, TOLERANCES[precision])


def test_float32_matches_recorded_probabilities(bundle_name, backend_name):
    assert_matches_recorded_probabilities(bundle_name, backend_name, "float32")


def test_float16_matches_recorded_probabilities(bundle_name, backend_name):
    assert_matches_recorded_probabilities(bundle_name, backend_name, "float16")
