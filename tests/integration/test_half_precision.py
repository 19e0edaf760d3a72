"""Inference in float16 with padded shapes. A CPU runs all of that path except CUDA graphs."""

import numpy as np
import onnx
import pytest

from examples.shapes import write_manifest
from sigmafuse.backends.base import Graph
from sigmafuse.backends.onnx_float16 import convert_to_float16
from sigmafuse.backends.onnx_session import create_session
from sigmafuse.backends.pytorch import TorchBackend
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.core.arrays import collate
from sigmafuse.inference.loading import load_predictor
from sigmafuse.inference.options import ModelOptions
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.train import train
from tests.support import joint_task
from tests.support.backends import assert_float16_matches_float32, create_padded_shape_samples
from tests.support.fast_training import FAST_HYPERPARAMETERS


class ShapeRecordingGraph(Graph):
    requires_fixed_shapes = True

    def __init__(self, graph):
        super().__init__(graph.directory, "cuda", graph.precision)
        self._graph = graph
        self.warmed_shapes, self.called_shapes = set(), set()

    def __call__(self, inputs):
        self.called_shapes.add(tuple(array.shape for array in inputs.values()))
        return self._graph(inputs)

    def warm_up(self, inputs):
        self.warmed_shapes.add(tuple(array.shape for array in inputs.values()))


class CpuFloat16Backend(TorchBackend):
    reduced_precision = "float16"

    def load(self, directory, precision="float32"):
        return ShapeRecordingGraph(super().load(directory, precision))


def test_every_called_shape_was_warmed_up(joint_bundle):
    backend, samples = CpuFloat16Backend("cpu"), create_padded_shape_samples()
    encoders = assert_float16_matches_float32(joint_bundle, backend, samples).engine.encoders
    for encoder in encoders.values():
        assert encoder.graph.called_shapes
        assert encoder.graph.called_shapes <= encoder.graph.warmed_shapes
    assert len(encoders["text"].graph.called_shapes) > 3


def test_pretrained_encoders_in_float16_match_float32(shapes_bundle, circle):
    samples = [{"image": circle, "text": "a round disc"}]
    assert_float16_matches_float32(shapes_bundle, CpuFloat16Backend("cpu"), samples)


class NoisyTextBackend(CpuFloat16Backend):
    """Its text encoder is slightly too inaccurate in float16."""

    def load(self, directory, precision="float32"):
        graph = super().load(directory, precision)
        if precision == "float16" and directory.name.startswith("text"):
            run_graph = graph._graph
            graph._graph = lambda inputs: {name: 1.05 * x for name, x in run_graph(inputs).items()}
        return graph


def test_train_keeps_encoder_in_float32_if_float16_fails_on_its_rows(
    small_encoder_paths, tmp_path, monkeypatch
):
    rows = [
        {name: row.get(name, "") for name in ("label", "image", "text")}
        for row in joint_task.create_rows(tmp_path, 80)
    ]
    manifest = write_manifest(
        tmp_path / "manifest.csv", [r for r in rows if r["image"] or r["text"]]
    )
    backend = NoisyTextBackend("cpu")
    monkeypatch.setattr("sigmafuse.training.train.open_backend", lambda *choices: backend)
    encoders = {name: str(small_encoder_paths[name]) for name in ("image", "text")}
    options = TrainingOptions(
        encoders=encoders, corrupted_rows=8, hyperparameters=FAST_HYPERPARAMETERS
    )
    assert train(manifest, tmp_path / "bundle", options).metadata.float16_failures == ["text"]
    predictor = load_predictor(open_bundle(tmp_path / "bundle"), backend=backend)
    assert predictor.precision == {"image": "float16", "text": "float32"}


@pytest.mark.parametrize("modality", ["image", "text"])
def test_converted_onnx_graph_matches_float32(shapes_bundle, flower, modality):
    bundle = open_bundle(shapes_bundle)
    predictor = load_predictor(bundle, ModelOptions("onnx", "cpu", "float32"))
    sample = predictor.preprocessor.preprocess({"image": flower, "text": "a red flower"})
    inputs = collate(sample.encoder_inputs[modality].chunks)
    if modality == "text":  # the fused attention must still ignore padding
        inputs = {name: np.pad(array, ((0, 0), (0, 9))) for name, array in inputs.items()}
    graph = predictor.engine.encoders[modality].graph
    content = convert_to_float16(graph.directory)
    assert any("Attention" in node.op_type for node in onnx.load_from_string(content).graph.node)
    [pooled] = create_session(content, "cpu", 1).run(["pooled"], inputs)
    assert 0 < np.abs(pooled - graph(inputs)["pooled"]).max() < 5e-3
