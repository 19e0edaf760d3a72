"""The contents of a bundle, its atomic replacement, and the rejection of a corrupted one."""

import shutil
import socket

import pytest

from sigmafuse.bundle.reader import open_bundle
from sigmafuse.bundle.writer import open_bundle_writer
from sigmafuse.core.errors import BundleError
from sigmafuse.inference.loading import load_predictor
from sigmafuse.inference.options import ModelOptions
from tests.support.helpers import edit_metadata_file, run_command


def create_reference_shift(offset):
    def edit(metadata):
        metadata["references"][0]["outputs"][0] += offset

    return edit


def load_onnx_predictor(directory, precision="float32"):
    return load_predictor(open_bundle(directory), options=ModelOptions("onnx", "cpu", precision))


def test_bundle_holds_no_pickle_and_no_local_path(joint_bundle):
    files = [file for file in joint_bundle.rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".json", ".safetensors", ".onnx", ".data"}
    for file in files:
        if file.suffix in (".json", ".onnx"):
            for path in (b"site-packages", b".cache/", bytes(joint_bundle.parent)):
                assert path not in file.read_bytes()


def test_reference_mismatch_disables_calibration(joint_copy):
    assert load_onnx_predictor(joint_copy).predict(text="a wedge").prediction.calibrated
    edit_metadata_file(joint_copy, create_reference_shift(0.05))
    assert not load_onnx_predictor(joint_copy).predict(text="a wedge").prediction.calibrated


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda metadata: metadata.update(format=5), "format 5.*upgrade"),
        (lambda metadata: metadata.update(format=2), "format 2.*train it again"),
        (lambda metadata: metadata.pop("labels"), "damaged: labels"),
        (lambda metadata: metadata.update(fusion_graph="../x"), "damaged: fusion_graph"),
        (create_reference_shift(5), "reference outputs are off by 5"),
    ],
)
def test_invalid_metadata_or_unsupported_format_is_rejected(joint_copy, edit, message):
    edit_metadata_file(joint_copy, edit)
    with pytest.raises(BundleError, match=message):
        load_onnx_predictor(joint_copy)


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_truncated_weights_are_rejected(joint_copy, precision):
    for weights_path in joint_copy.glob("graphs/text-*/*.data"):
        weights_path.write_bytes(b"short")
    with pytest.raises(BundleError, match="cannot load"):
        load_onnx_predictor(joint_copy, precision)


def test_write_replaces_model_only_on_success(joint_copy, tmp_path):
    old_bundle = open_bundle(joint_copy)
    new_metadata = old_bundle.metadata.model_copy(update={"fusion_graph": "fusion-" + "0" * 32})
    fusion_directory = shutil.copytree(
        old_bundle.get_graph_path(old_bundle.metadata.fusion_graph),
        tmp_path / new_metadata.fusion_graph,
    )
    with pytest.raises(FileNotFoundError), open_bundle_writer(joint_copy) as writer:
        writer.write(new_metadata, [fusion_directory, tmp_path / "missing"])
    assert load_onnx_predictor(joint_copy).version == old_bundle.metadata.version

    with open_bundle_writer(joint_copy) as writer:
        writer.write(new_metadata, [fusion_directory])
    assert (
        load_onnx_predictor(joint_copy).version
        == new_metadata.version
        != old_bundle.metadata.version
    )
    assert {graph.name for graph in (joint_copy / "graphs").iterdir()} == set(
        new_metadata.graph_names
    )


def test_serve_reports_startup_failure_in_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for port, cause in ((0, "is not a bundle"), (listener.getsockname()[1], "already in use")):
            process = run_command("serve", tmp_path, "--port", port, "--device", "cpu")
            assert process.returncode == 1
            [line] = process.stderr.splitlines()
            assert cause in line
