"""The wheel, installed as a user would: in a new environment and without the constraints."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.helpers import ROOT, fetch_result, start_server
from tests.support.media import create_sliding_square, encode_video

STATIC_DIRECTORY = ROOT / "service/sigmaserve/api/static"


def test_unconstrained_install_predicts_every_modality(builtin_server, flower, speech, tmp_path):
    def run_module(*arguments):
        subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, check=True)

    environment = tmp_path / "venv"
    run_module("hatchling", "build", "--target=wheel", "--directory", tmp_path)
    run_module("uv", "venv", "--python", sys.executable, environment)
    [wheel] = tmp_path.glob("*.whl")
    run_module("uv", "pip", "install", "--upgrade", "--python", environment, f"{wheel}[cpu]")
    with start_server(env={"PYTHONPATH": ""}, command=[environment / "bin/sigmaserve"]) as client:
        for inputs, label in (({"image": flower}, "flower"), ({"text": "a puppy"}, "dog")):
            assert fetch_result(client, **inputs)["prediction"]["labels"] == [label]
        assert "puppy" in fetch_result(client, audio=speech)["transcript"]["text"]
        explanation = fetch_result(client, "/explain", video=encode_video(create_sliding_square(2)))
        assert list(explanation["heatmaps"]) == ["video"]
        for file in filter(Path.is_file, STATIC_DIRECTORY.rglob("*")):
            assert (
                client.get(f"/static/{file.relative_to(STATIC_DIRECTORY)}").content
                == file.read_bytes()
            )
    shutil.rmtree(environment)
