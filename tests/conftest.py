import os
import re
import shutil
import sys

import numpy as np
import pillow_heif
import pytest
from hypothesis import settings
from PIL import Image
from sklearn.datasets import load_sample_image

import sigmafuse  # noqa: F401  (before ONNX Runtime loads, to turn its telemetry off)

# isort: split
from examples.shapes import draw_shape, write_manifest
from tests.support import joint_task
from tests.support.fast_training import FAST_HYPERPARAMETERS
from tests.support.helpers import encode_image, run_command, start_server
from tests.support.media import PUPPY_PHONEMES, encode_audio, synthesize_speech
from tests.support.readme import find_command, make_clone, run_shell_line
from tests.support.small_encoders import save_small_encoders

pillow_heif.register_heif_opener()  # the tests write HEIF files
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")

INITIAL_SCHEDULING_POLICY = os.sched_getscheduler(0)
FAST_TRAINING_SCRIPT = f"""
import sigmaserve.cli
from sigmafuse.training.config import *
sigmaserve.cli.main(hyperparameters={FAST_HYPERPARAMETERS!r})
"""


@pytest.fixture(autouse=True)
def restore_scheduling_policy():
    """As root, the SVT-AV1 encoder leaves its caller at real-time priority, starving servers."""
    yield
    os.sched_setscheduler(0, INITIAL_SCHEDULING_POLICY, os.sched_param(0))


@pytest.fixture(scope="session")
def flower():
    return encode_image(Image.fromarray(load_sample_image("flower.jpg")), "JPEG", quality=92)


@pytest.fixture(scope="session")
def temple():
    return encode_image(Image.fromarray(load_sample_image("china.jpg")), "JPEG", quality=92)


@pytest.fixture(scope="session")
def circle():
    return encode_image(draw_shape("circle", np.random.default_rng(1234)))


@pytest.fixture(scope="session")
def speech():
    return encode_audio(*synthesize_speech(PUPPY_PHONEMES))


@pytest.fixture(scope="session")
def small_encoders(tmp_path_factory):
    """Return their directories by modality, and the environment that selects their cache."""
    directory = tmp_path_factory.mktemp("encoders")
    return save_small_encoders(directory), {"SIGMASERVE_CACHE_DIR": str(directory / "cache")}


@pytest.fixture
def small_encoder_paths(small_encoders, monkeypatch):
    """Select the cache directory of the small encoders, and return their paths by modality."""
    paths, env = small_encoders
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return paths


@pytest.fixture(scope="session")
def joint_training(small_encoders, tmp_path_factory):
    """Run `sigmaserve train` on all four modalities. Return the bundle's path and the process."""
    directory, (encoders, env) = tmp_path_factory.mktemp("joint"), small_encoders
    manifest = write_manifest(
        directory / "manifest.csv", list(joint_task.create_rows(directory, 600))
    )
    options = [f"--{name}-encoder={source}" for name, source in encoders.items()]
    options += ["--out", directory / "joint", "--corrupted-rows=40"]
    process = run_command(
        "train", manifest, *options, env=env, command=(sys.executable, "-c", FAST_TRAINING_SCRIPT)
    )
    assert process.returncode == 0, process.stderr
    return directory / "joint", process


@pytest.fixture(scope="session")
def joint_bundle(joint_training):
    return joint_training[0]


@pytest.fixture
def joint_copy(joint_bundle, tmp_path):
    yield shutil.copytree(joint_bundle, tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy")


@pytest.fixture(scope="session")
def joint_server(joint_bundle):
    with start_server(joint_bundle, "--device", "cpu") as client:
        yield client


@pytest.fixture(scope="session")
def joint_torch_server(joint_bundle, small_encoders):
    options = ("--backend", "torch", "--device", "cpu")
    with start_server(joint_bundle, *options, env=small_encoders[1]) as client:
        yield client


@pytest.fixture(scope="session")
def shapes_training(tmp_path_factory):
    """Run the README's training, with real encoders, missing cells and no `split` column."""
    clone_directory = make_clone(tmp_path_factory.mktemp("clone"))
    run_shell_line(find_command("examples/shapes.py"), clone_directory)
    return clone_directory / "demo/shapes", run_shell_line(
        find_command("sigmaserve train"), clone_directory
    )


@pytest.fixture(scope="session")
def shapes_bundle(shapes_training):
    return shapes_training[0]


@pytest.fixture(scope="session")
def trained_server(shapes_bundle):
    with start_server(shapes_bundle, "--device", "cpu") as client:
        yield client


@pytest.fixture(scope="session")
def builtin_server():
    with start_server("--device", "cpu") as client:
        yield client


@pytest.fixture(scope="session")
def builtin_torch_server():
    with start_server(env={"SIGMASERVE_BACKEND": "torch", "SIGMASERVE_DEVICE": "cpu"}) as client:
        yield client


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group tests by model, so that only one xdist worker trains or exports each model."""
    for item in items:
        fixture_names, parameter_id = set(item.fixturenames), item.name.partition("[")[2]
        # Some parametrized tests request their fixture by name at run time.
        if "joint" in parameter_id or (
            "small_encoders" in fixture_names and "shapes_training" not in fixture_names
        ):
            item.add_marker(pytest.mark.xdist_group("small"))
        elif fixture_names & {"builtin_server", "shapes_training"} or re.search(
            "built-?in|trained", parameter_id
        ):
            item.add_marker(pytest.mark.xdist_group("real"))
