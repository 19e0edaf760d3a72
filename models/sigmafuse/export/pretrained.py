"""Fetches a pretrained encoder and exports it to the cache, once."""

import logging
import re
from pathlib import Path

from huggingface_hub import constants, snapshot_download

from sigmafuse.bundle.graph_files import get_cached_graph_path
from sigmafuse.core.errors import EncoderError
from sigmafuse.core.formatting import get_first_line
from sigmafuse.core.storage import compute_digest
from sigmafuse.export.graph_export import export_graph
from sigmafuse.nn.base import Encoder

logger = logging.getLogger(__name__)

# Increment this when a graph or a modality's pooling changes,
# so that cached exports and features are not reused.
EXPORT_VERSION = "4"
_MAX_HUB_TIMEOUT_SECONDS = 24 * 3600
_MODEL_FILE_PATTERNS = ("*.json", "model*.safetensors")


def export_encoder(encoder: type[Encoder], source: str) -> Path:
    """Return the cached graph directory for `source`, after exporting it if it is missing.

    `source` is a local directory, or NAME or NAME@REVISION on Hugging Face.
    """
    key = compute_digest(EXPORT_VERSION, _get_source_id(source))
    directory = get_cached_graph_path(encoder.kind, key)
    if not directory.exists():
        model_directory = _fetch_model(source)
        logger.info("Exporting the %s graph (needed once)", encoder.kind)
        try:
            export_graph(
                encoder.from_pretrained(model_directory),
                directory,
                [model_directory / name for name in encoder.auxiliary_files],
            )
        except (EncoderError, OSError, ValueError) as error:
            raise EncoderError(
                f"{source} could not be exported as the {encoder.kind}: {error}"
            ) from error
    return directory


def limit_hub_timeouts() -> None:
    """Cap timeouts that were set to "unlimited". httpcore2 2.19 overflows above 24 days."""
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _MAX_HUB_TIMEOUT_SECONDS))


def _get_source_id(source: str) -> str:
    """Return the content hash of a local directory, or NAME@COMMIT for a model on the Hub."""
    if Path(source).is_dir():
        files = {file for pattern in _MODEL_FILE_PATTERNS for file in Path(source).rglob(pattern)}
        return compute_digest(*sorted(files))
    if re.search(r"@[0-9a-f]{40}$", source):
        return source
    return f"{source.partition('@')[0]}@{_fetch_model(source).name}"


def _fetch_model(source: str) -> Path:
    if Path(source).is_dir():
        return Path(source)
    name, _, revision = source.partition("@")
    logger.info("Fetching %s from Hugging Face", name)
    limit_hub_timeouts()
    try:
        return Path(
            snapshot_download(
                name, revision=revision or None, allow_patterns=list(_MODEL_FILE_PATTERNS)
            )
        )
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        reason = get_first_line(error)
        raise EncoderError(
            f"{source} is not a local directory, and could not be fetched from Hugging Face: "
            f"{reason}"
        ) from error
