"""Corrupted media and generated requests get a prediction or a 4xx response, never a 5xx."""

import io
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from tests.support.helpers import encode_image, post_form
from tests.support.media import create_chirp, create_sliding_square, encode_audio, encode_video

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF")
AUDIO_FORMATS = [
    ("wav", "pcm_s16le"),
    ("flac", "flac"),
    ("mp3", "libmp3lame"),
    ("ogg", "libopus"),
    ("mp4", "aac"),
]
VIDEO_FORMATS = [
    ("mp4", "libx264"),
    ("webm", "libvpx-vp9"),
    ("matroska", "libx265"),
    ("mov", "mpeg4"),
]


def test_corrupted_files_cause_no_server_error(joint_server, flower):
    image = Image.open(io.BytesIO(flower)).resize((64, 48))
    tone = (create_chirp(48_000, 0.5), 48_000)
    files = [("image", encode_image(image, image_format)) for image_format in IMAGE_FORMATS]
    files += [("audio", encode_audio(*tone, *media_format)) for media_format in AUDIO_FORMATS]
    files += [
        ("video", encode_video(create_sliding_square(8), *media_format, audio=tone))
        for media_format in VIDEO_FORMATS
    ]

    def post_corrupted_file(seed):
        (name, content), rng = files[seed % len(files)], np.random.default_rng(seed)
        data = np.frombuffer(content, np.uint8).copy()
        if rng.random() < 0.3:
            data = data[: rng.integers(1, len(data))]
        else:  # half of the cases corrupt the header, which is the most sensitive part
            offsets = rng.integers(
                rng.choice([min(200, len(data)), len(data)]), size=rng.integers(1, 9)
            )
            data[offsets] = rng.integers(256, size=len(offsets))
        route = "/explain" if seed % 7 == 0 else "/predict"
        return post_form(joint_server, route, **{name: data.tobytes()}).status_code

    with ThreadPoolExecutor(2) as pool:
        statuses = list(pool.map(post_corrupted_file, range(1000)))
    assert [seed for seed, status in enumerate(statuses) if status not in (200, 413, 422)] == []
    assert min(Counter(statuses)[status] for status in (200, 422)) > 100


def test_schemathesis_finds_no_server_error_or_schema_violation(joint_server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    options = ["--checks", f"{checks},response_schema_conformance", "--seed=0", "--max-examples=50"]
    # A reload takes a second, and has no input to vary.
    options += ["--exclude-path=/model/reload", "--phases=examples,coverage,fuzzing"]
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{joint_server.base_url}/openapi.json",
    ]
    process = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "passed" in process.stdout
