"""Opens a bundle: a directory with `bundle.json` and the graph directories that it names."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from sigmafuse.bundle.graph_files import GRAPHS_DIRECTORY
from sigmafuse.bundle.metadata import (
    BUNDLE_FORMAT,
    METADATA_FILE,
    MIN_BUNDLE_FORMAT,
    BundleMetadata,
)
from sigmafuse.core.errors import BundleError


@dataclass(frozen=True)
class Bundle:
    directory: Path
    metadata: BundleMetadata

    def get_graph_path(self, name: str) -> Path:
        return self.directory / GRAPHS_DIRECTORY / name


def open_bundle(directory: Path, metadata_file: str = METADATA_FILE) -> Bundle:
    """Read the metadata, but no graph. Raise `BundleError` if it is unreadable."""
    path = directory / metadata_file
    try:
        content = path.read_bytes()
        stored_format = json.loads(content)["format"]
        if not MIN_BUNDLE_FORMAT <= stored_format <= BUNDLE_FORMAT:
            remedy = "upgrade sigmaserve" if stored_format > BUNDLE_FORMAT else "train it again"
            raise BundleError(
                f"{directory} has bundle format {stored_format}, and this release reads formats "
                f"{MIN_BUNDLE_FORMAT} to {BUNDLE_FORMAT}; {remedy}"
            )
        return Bundle(directory, BundleMetadata.model_validate_json(content))
    except OSError as error:
        raise BundleError(f"{directory} is not a bundle: {path}: {error.strerror}") from error
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise BundleError(f"{path} is damaged: {location}: {first_error['msg']}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise BundleError(f"{path} is damaged: it is not a JSON object with `format`") from error
