"""Process-wide library settings for processes that sigmaserve owns.

Importing the library changes none of them, because they belong to the host application.
"""

import os
import warnings
from threading import RLock

from PIL import Image
from tqdm import tqdm

from sigmafuse.core.limits import Limits


def configure_process(limits: Limits) -> None:
    """Apply the settings. The command line, a server worker and a replica call this at start."""
    # torch reads this on import. By default its idle threads busy-wait 60 times as long, which
    # makes training ten times slower while another process uses a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    Image.MAX_IMAGE_PIXELS = max(limits.max_image_pixels, Limits().max_image_pixels)
    # Such an image is refused, or its metadata is ignored, so these warnings add nothing.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", "Corrupt EXIF|Truncated File Read", module="PIL")
    # The default lock of tqdm is a named semaphore, which a worker would leak on exit.
    tqdm.set_lock(RLock())
