"""Reloading the served bundle, under load and from corrupted files."""

import shutil
import signal

import pytest

from tests.support.helpers import (
    FORMAT_3,
    edit_metadata_file,
    fetch_result,
    get_metric,
    needs_gpu,
    rename_labels,
    run_background_load,
    start_server,
    wait_until,
)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_reload_under_load_fails_no_request_and_refuses_invalid_bundle(
    joint_copy, small_encoder_paths, device
):
    def get_version():
        return client.get("/model").json()["version"]

    with (
        start_server(joint_copy, "--device", device) as client,
        run_background_load(client) as outcomes,
    ):
        versions = [get_version()]
        edit_metadata_file(joint_copy, rename_labels)
        versions.append(client.post("/model/reload").json()["version"])
        assert fetch_result(client, text="hot")["prediction"]["labels"][0].endswith("!")

        edit_metadata_file(joint_copy, rename_labels)
        client.process.send_signal(signal.SIGHUP)
        wait_until(lambda: get_version() not in versions)
        versions.append(get_version())

        graph_path = next(joint_copy.glob("graphs/attention-fusion-*/graph.onnx"))
        graph_path.write_bytes(graph_path.read_bytes()[:1000])
        corrupted_response = client.post("/model/reload")
        edit_metadata_file(joint_copy, lambda metadata: metadata.update(format=99))
        newer_format_response = client.post("/model/reload")
        for response, cause in (
            (corrupted_response, "cannot load"),
            (newer_format_response, "format 99"),
        ):
            assert response.status_code == 409
            assert cause in response.text and str(joint_copy) in response.text
        assert get_version() == versions[-1]
        assert (
            get_metric(client, "model_info")
            == get_metric(client, "model_info", version=get_version())
            == 1
        )
        assert (get_metric(client, "gpu_memory_used_bytes") > 0) == (device == "cuda")
    assert {response.status_code for response in outcomes} == {200}
    for result in (response.json() for response in outcomes):
        rename_count = result["prediction"]["labels"][0].count("!")
        assert result["model"]["version"] == versions[rename_count]


def create_file_truncator(pattern, fraction):
    def corrupt(bundle):
        [path] = [path for path in bundle.glob(pattern) if "quantised" not in str(path.parent)]
        path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])

    return corrupt


def create_metadata_editor(change):
    return lambda bundle: edit_metadata_file(bundle, change)


def drop_label_and_calibration(metadata):
    metadata["labels"].pop()
    del metadata["calibration"], metadata["int8"]["calibration"]


CORRUPTIONS = [
    (create_file_truncator("graphs/text-*/graph.onnx", 0.5), "graph.onnx"),
    (create_file_truncator("graphs/text-*/graph.onnx", 0), "empty or truncated"),
    (create_file_truncator("graphs/text-*/graph.onnx.data", 0.5), "graph.onnx.data has"),
    (create_file_truncator("graphs/text-*/weights.safetensors", 0.5), "weights.safetensors"),
    (create_file_truncator("graphs/fusion-*/config.json", 0.5), "config.json"),
    (create_metadata_editor(lambda metadata: metadata["labels"].pop()), "`labels` has 1 entries"),
    (
        create_metadata_editor(lambda metadata: metadata["labels"].append("x")),
        "`labels` has 3 entries",
    ),
    (create_metadata_editor(drop_label_and_calibration), "the model predicts 2"),
    (create_metadata_editor(lambda metadata: metadata.update(labels=["a", "a"])), "duplicate"),
    (
        create_metadata_editor(lambda metadata: metadata["references"].clear()),
        "`references` is empty",
    ),
    (
        create_metadata_editor(
            lambda data: data["calibration"]["subsets"]["text"]["sets"]["floors"].pop()
        ),
        "quantiles of text are incomplete",
    ),
]


def test_reload_refuses_each_corruption_and_keeps_the_old_model(tmp_path):
    bundle = shutil.copytree(FORMAT_3, tmp_path / "bundle")
    with start_server(bundle, "--device", "cpu") as client:
        expected = fetch_result(client, text="hot")
        for corrupt, cause in CORRUPTIONS:
            corrupt(bundle)
            response = client.post("/model/reload")
            assert (response.status_code, cause in response.text) == (409, True), response.text
            assert fetch_result(client, text="hot") == expected
            shutil.copytree(FORMAT_3, bundle, dirs_exist_ok=True)
        assert client.post("/model/reload").status_code == 200
