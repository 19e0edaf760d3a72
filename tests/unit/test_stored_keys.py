"""Networks save and load the tensor names that existing bundles contain."""

from pathlib import Path

import onnx_ir as ir
import pytest
import torch
from safetensors.torch import load_file

from sigmafuse.bundle.graph_files import ONNX_FILE, WEIGHTS_FILE, read_graph_config
from sigmafuse.bundle.tensor_names import get_stored_key
from sigmafuse.export.graph_export import export_content_addressed
from sigmafuse.nn.format3.fusion import Format3Fusion
from sigmafuse.nn.registry import load_network
from sigmafuse.nn.zero_shot import ZeroShotFusion
from sigmafuse.training.shipped_weights import LEARNED_WEIGHTS

BUNDLES_DIRECTORY = Path(__file__).parents[1] / "bundles"
GRAPH_PATHS = sorted(path.parent for path in BUNDLES_DIRECTORY.glob(f"*/graphs/*/{WEIGHTS_FILE}"))
assert GRAPH_PATHS


def read_graph_signature(directory):
    graph = ir.load(directory / ONNX_FILE).graph
    return [value.name for value in graph.inputs], [value.name for value in graph.outputs]


@pytest.mark.parametrize("directory", GRAPH_PATHS, ids=lambda path: path.name[:-28])
def test_state_dict_equals_golden_weights(directory):
    expected = load_file(directory / WEIGHTS_FILE)
    torch.testing.assert_close(dict(load_network(directory).state_dict()), expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    "pattern", ["multi-label/graphs/fusion-*", "calibrated-built-in/graphs/speech-decoder-*"]
)
def test_exported_network_has_golden_keys_and_signature(pattern, tmp_path):
    [golden] = BUNDLES_DIRECTORY.glob(pattern)
    exported = export_content_addressed(load_network(golden), tmp_path)
    assert load_file(exported / WEIGHTS_FILE).keys() == load_file(golden / WEIGHTS_FILE).keys()
    assert read_graph_signature(exported) == read_graph_signature(golden)
    assert read_graph_config(exported) == read_graph_config(golden)


def test_builtin_weights_load_strictly():
    weights = load_file(LEARNED_WEIGHTS)
    grid_sizes = {"image": 14, "text": 0, "audio": 0, "video": 14}
    section_sizes = {name: [len(weights[f"heads.{name}.whiten.centre"])] for name in grid_sizes}
    fusion = ZeroShotFusion({"sections": section_sizes, "grids": grid_sizes})
    fusion.load_state_dict(weights, strict=True)
    torch.testing.assert_close(dict(fusion.state_dict()), weights, atol=0, rtol=0)


def test_prompt_generator_keeps_format_3_keys():
    """No golden bundle uses `--prompts scp`."""
    [directory] = BUNDLES_DIRECTORY.glob("format-3/graphs/fusion-*")
    fusion = Format3Fusion(read_graph_config(directory) | {"method": {"prompts": "scp"}})
    names = [
        "keys",
        "values",
        "chunks.0.weight",
        "chunks.0.bias",
        "chunks.1.weight",
        "chunks.1.bias",
    ]
    added_keys = fusion.state_dict().keys() - load_file(directory / WEIGHTS_FILE).keys()
    assert added_keys == {f"residual.layers.1.prompts.generator.{name}" for name in names}


def test_pretrained_keys_are_not_renamed():
    assert get_stored_key("model.adapters.center") == "model.adapters.center"
    assert get_stored_key("residual.adapters.center") == "residual.ports.centre"
