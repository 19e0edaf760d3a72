"""Reference back ends, and the comparisons against them that CPU and GPU tests share."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from sigmafuse.backends.base import Backend, Graph
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.inference.loading import load_predictor
from sigmafuse.inference.options import ModelOptions
from sigmafuse.nn.registry import load_network
from tests.support import joint_task
from tests.support.helpers import collect_numbers
from tests.support.media import create_chirp, create_sliding_square, encode_audio, encode_video


class EagerBackend(Backend):
    """Runs the torch modules directly. `calls` records each network's kind and batch size."""

    name, device = "eager", "cpu"

    def __init__(self):
        self.calls = []

    def load(self, directory, precision="float32"):
        return _EagerGraph(directory, self.calls)


class _EagerGraph(Graph):
    def __init__(self, directory, calls):
        super().__init__(directory, "cpu", "float32")
        self._network, self._calls = load_network(directory), calls

    def __call__(self, inputs):
        self._calls.append((self._network.kind, len(next(iter(inputs.values())))))
        outputs = self._network({name: torch.tensor(array) for name, array in inputs.items()})
        return {name: output.numpy() for name, output in outputs.items()}


def create_mixed_samples(first_image, second_image, speech=None):
    """Return samples that differ in modalities and length. Only a built-in model needs `speech`."""
    audio = speech or encode_audio(create_chirp(16_000, 2), 16_000)
    short_audio = encode_audio(create_chirp(16_000, 0.33), 16_000)
    return [
        {"image": first_image, "text": "three sharp points"},
        {"text": "a"},
        {"image": second_image},
        {"text": "a long tale of a round orange flower, " * 20},
        {"audio": audio, "video": encode_video(create_sliding_square(2))},
        {"audio": short_audio, "video": encode_video(create_sliding_square(1))},
    ]


def create_padded_shape_samples():
    """Return samples for the joint task whose lengths need many different padded shapes."""
    rng = np.random.default_rng(0)
    return [
        *(joint_task.create_sample(rng.integers(2, size=4).tolist(), rng) for _ in range(5)),
        *({"text": "hot " * word_count} for word_count in (1, 15, 40, 300)),
        *(
            {"audio": encode_audio(create_chirp(16_000, seconds), 16_000)}
            for seconds in (0.05, 7, 28)
        ),
    ]


def assert_matches_eager(bundle, backend_name, device, eager_predictor, samples):
    """Compare a back end in float32 with `eager_predictor`, on single samples and on a batch."""
    predictor = load_predictor(bundle, ModelOptions(backend_name, device, "float32"))
    labels = ["a disc", "flower", "sharp things"] if bundle.metadata.label_graph else None
    batch_results = predictor.predict_batch(
        [predictor.preprocessor.preprocess(sample) for sample in samples],
        predictor.label_source.resolve(labels, None),
    )
    for sample, batch_result in zip(samples, batch_results, strict=True):
        expected = collect_numbers(eager_predictor.predict(**sample, labels=labels).model_dump())
        for result in (predictor.predict(**sample, labels=labels), batch_result):
            np.testing.assert_allclose(collect_numbers(result.model_dump()), expected, atol=1e-4)


def assert_float16_matches_float32(bundle_directory, backend, samples):
    """Compare sequential and concurrent predictions, and return the float16 predictor."""
    bundle = open_bundle(bundle_directory)
    float32_predictor = load_predictor(bundle, ModelOptions("onnx", "cpu", "float32"))
    predictor = load_predictor(bundle, backend=backend)
    for modality, precision in predictor.precision.items():
        assert (precision == "float32") == ((backend.name, modality) == ("onnx", "audio"))
    with ThreadPoolExecutor(len(samples)) as pool:
        concurrent_results = list(pool.map(lambda sample: predictor.predict(**sample), samples))
    for sample, concurrent_result in zip(samples, concurrent_results, strict=True):
        expected = float32_predictor.predict(**sample).model_dump()
        for result in (concurrent_result, predictor.predict(**sample)):
            assert result.prediction.calibrated
            actual = result.model_dump()
            # A token's sigma can exceed 1, so only its tolerance is also relative.
            for excluded, rtol in (("token_sigma", 0), ("subsets", 1e-2)):
                values = (
                    collect_numbers(response | {excluded: {}}) for response in (actual, expected)
                )
                np.testing.assert_allclose(*values, atol=1e-2, rtol=rtol)
    return predictor
