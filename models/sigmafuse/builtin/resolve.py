"""Resolves a bundle's path, or the name `built-in`, and builds the built-in bundle on first use."""

import logging
import subprocess
import sys
from pathlib import Path

import sigmafuse
from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.reader import Bundle, open_bundle
from sigmafuse.core.errors import BundleError
from sigmafuse.core.storage import compute_digest, get_cache_directory
from sigmafuse.inference.loading import load_predictor
from sigmafuse.inference.options import BUILT_IN, ModelOptions
from sigmafuse.inference.predictor import Predictor
from sigmafuse.training.shipped_weights import LEARNED_WEIGHTS

logger = logging.getLogger(__name__)

EVERYDAY_LABELS = Path(__file__).with_name("everyday_labels.txt")
_BUILD_MODULE = f"{__package__}.build"


def is_builtin(path: Path | None) -> bool:
    return path is None or path == Path(BUILT_IN)


def resolve_bundle(path: Path | None) -> Bundle:
    return open_bundle(path) if path and not is_builtin(path) else open_builtin_bundle()


def open_predictor(
    path: Path | None,
    options: ModelOptions | None = None,
) -> Predictor:
    """Load the bundle at `path`, or the built-in model."""
    options = options or ModelOptions()
    # An unusable device is reported before the minutes that building the bundle may take.
    backend = open_backend(options.backend, options.device)
    return load_predictor(resolve_bundle(path), options, backend=backend)


def get_builtin_metadata_path() -> Path:
    # The key covers the source, because an editable install changes without a new version.
    sources = sorted(Path(sigmafuse.__file__).parent.rglob("*.py"))
    key = compute_digest(LEARNED_WEIGHTS, EVERYDAY_LABELS, *sources)
    return get_cache_directory() / f"built-in-{key}.json"


def open_builtin_bundle() -> Bundle:
    """Build it unless the cache has it. Only building needs the network."""
    path = get_builtin_metadata_path()
    if bundle := _open_if_complete(path):
        return bundle
    logger.info(
        "Setting up the built-in model in %s (the first time, this downloads 2.2 GB)", path.parent
    )
    # A separate process returns the exporter's gigabytes of memory to the system when it exits.
    command = [sys.executable, "-P", "-m", _BUILD_MODULE]
    message = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            level, _, message = line.rstrip().partition(" ")
            if level != "ERROR":
                logger.info(message)
    if bundle := _open_if_complete(path):
        return bundle
    reason = (
        f"its process ended with status {process.returncode}" if process.returncode else message
    )
    raise BundleError(f"the built-in model could not be set up: {reason}")


def _open_if_complete(path: Path) -> Bundle | None:
    if not path.exists():
        return None
    bundle = open_bundle(path.parent, path.name)
    graph_paths = map(bundle.get_graph_path, bundle.metadata.graph_names)
    return bundle if all(graph_path.is_dir() for graph_path in graph_paths) else None
