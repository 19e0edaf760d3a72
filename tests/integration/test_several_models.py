"""One server with several bundles."""

import shutil

import pytest

from sigmafuse.core.errors import BundleError
from sigmafuse.engine.observer import NULL_OBSERVER
from sigmafuse.inference.options import ModelOptions
from sigmaserve import LocalClient
from sigmaserve.runtime.loading import ModelLoader
from tests.support.helpers import (
    FORMAT_3,
    FOUR_MODALITIES,
    collect_numbers,
    edit_metadata_file,
    fetch_result,
    get_metric,
    post_form,
    run_command,
    start_server,
)


@pytest.fixture
def renamed_copy(tmp_path):
    bundle = shutil.copytree(FORMAT_3, tmp_path / "copy")
    edit_metadata_file(bundle, lambda metadata: metadata.update(name="copy"))
    return bundle


def list_models(client):
    return client.get("/models").json()["models"]


def test_request_selects_model_by_name(multi_model_server):
    models = list_models(multi_model_server)
    assert len(models) == 3 and models[0] == multi_model_server.get("/model").json()
    for name, bundle in (("", FOUR_MODALITIES), ("format-3", FORMAT_3)):
        with LocalClient(bundle, device="cpu", precision="float32") as local_client:
            expected = local_client.predict(text="hot w1").model_dump()
        for route in ("/predict", "/explain"):
            result = fetch_result(multi_model_server, route, text="hot w1", model=name)
            assert result["model"] == expected["model"]
            assert collect_numbers(result) == pytest.approx(collect_numbers(expected), abs=1e-4)
    problem = post_form(multi_model_server, text="hot", model="absent").json()
    assert (problem["status"], problem["field"]) == (422, "model")
    assert "'format-3'" in problem["detail"]


def test_metrics_distinguish_models_and_labels(multi_model_server):
    client = multi_model_server
    [label] = fetch_result(client, text="hot", model="format-3")["prediction"]["labels"]
    count = get_metric(client, "predicted_labels_total", model="format-3", label=label)
    fetch_result(client, text="hot", model="format-3")
    fetch_result(client, text="hot")
    assert get_metric(client, "predicted_labels_total", model="format-3", label=label) == count + 1
    assert get_metric(client, "compute_seconds_sum", modality="text") > 0
    assert get_metric(client, "queue_seconds_sum", modality="text") > 0


def test_labels_from_request_never_become_metric_labels(builtin_server):
    count = get_metric(builtin_server, "predicted_labels_total")
    fetch_result(builtin_server, text="a kitten", labels=["private cat", "private dog"])
    assert "private" not in builtin_server.get("/metrics").text
    fetch_result(builtin_server, text="a kitten")
    assert get_metric(builtin_server, "predicted_labels_total") == count + 1


def test_identical_encoders_are_shared_until_their_files_differ(renamed_copy):
    options = ModelOptions(device="cpu", precision="float32")
    loader = ModelLoader([FORMAT_3, renamed_copy], options, NULL_OBSERVER)
    original, copy = loader.load_predictors().values()
    assert original.engine.encoders["text"].graph is copy.engine.encoders["text"].graph
    assert original.preprocessor.processors["text"] is copy.preprocessor.processors["text"]
    original.close()
    assert copy.predict(text="hot").model.name == "copy"
    copy.close()
    # The size stays the same, so only a comparison of the contents reveals the damage.
    directory = copy.engine.encoders["text"].spec.directory
    for path in directory.glob("*.onnx*"):
        content = path.read_bytes()
        third = len(content) // 3
        path.write_bytes(content[:third] + b"\x55" * third + content[2 * third :])
    with pytest.raises(BundleError):
        loader.load_predictors()


def test_reload_replaces_all_models_or_none(renamed_copy, tmp_path):
    first = shutil.copytree(FORMAT_3, tmp_path / "first")
    with start_server(env={"SIGMASERVE_BUNDLE": f"{first}\n{renamed_copy}"}) as client:
        edit_metadata_file(first, lambda metadata: metadata.update(name="renamed"))
        (renamed_copy / "bundle.json").rename(tmp_path / "moved.json")
        assert client.post("/model/reload").status_code == 409
        assert [model["name"] for model in list_models(client)] == ["format-3", "copy"]
        assert fetch_result(client, text="hot", model="copy")["model"]["name"] == "copy"
        (tmp_path / "moved.json").rename(renamed_copy / "bundle.json")
        assert client.post("/model/reload").status_code == 200
        assert [model["name"] for model in list_models(client)] == ["renamed", "copy"]


@pytest.mark.usefixtures("builtin_server")  # it has built the bundle
def test_labels_option_applies_only_to_built_in_model():
    with start_server(FORMAT_3, "built-in", "--labels=cat,dog", "--device=cpu") as client:
        trained, built_in = list_models(client)
        assert built_in["labels"] == ["cat", "dog"] != trained["labels"]
        result = fetch_result(client, text="a purring kitten", model=built_in["name"])
        assert result["prediction"]["labels"] == ["cat"]


def test_duplicate_model_name_is_refused():
    process = run_command("serve", FORMAT_3, FORMAT_3, "--port=0")
    assert process.returncode == 1 and "both named 'format-3'" in process.stderr
