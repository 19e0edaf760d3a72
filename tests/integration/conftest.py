import pytest

from tests.support.helpers import FORMAT_3, FOUR_MODALITIES, start_server


@pytest.fixture(scope="session")
def multi_model_server():
    bundles = (FOUR_MODALITIES, FORMAT_3, FORMAT_3.with_name("multi-label"))
    with start_server(*bundles, "--device=cpu", "--precision=float32") as client:
        yield client
