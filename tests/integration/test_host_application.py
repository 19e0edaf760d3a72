"""Using the library leaves the process-wide settings of the host application unchanged."""

import sys

import pytest
from PIL import Image

from sigmafuse.core.errors import TooLargeError
from sigmafuse.core.limits import Limits
from sigmafuse.modalities.image.decode import decode_image
from tests.support.helpers import FORMAT_3, encode_image, run_command

SCRIPT = """
import csv, importlib, pkgutil, sys, transformers
from PIL import Image

def get_settings():
    Image.init()
    verbosity = transformers.logging.get_verbosity()
    return Image.MAX_IMAGE_PIXELS, sorted(Image.OPEN), csv.field_size_limit(), verbosity

expected = get_settings()
import sigmafuse, sigmaserve
for module in pkgutil.walk_packages(sigmafuse.__path__, "sigmafuse."):
    importlib.import_module(module.name)
sigmaserve.LocalClient(sys.argv[1]).predict(text="hot")
assert get_settings() == expected, get_settings()
"""


def test_import_and_prediction_change_no_setting():
    process = run_command(SCRIPT, FORMAT_3, command=(sys.executable, "-c"))
    assert process.returncode == 0, process.stderr


def test_application_pillow_limit_is_enforced_and_named(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(TooLargeError, match=r"PIL.Image.MAX_IMAGE_PIXELS \(100\)"):
        decode_image(encode_image(Image.new("L", (20, 20))), Limits(max_image_pixels=10**6))
