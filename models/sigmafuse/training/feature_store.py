"""Stores encoder features on disk, and evicts the least recently used ones."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from diskcache import Cache
from safetensors.numpy import load, save

from sigmafuse.core.errors import SigmafuseError
from sigmafuse.core.features import Features, SpeechFeatures
from sigmafuse.core.storage import get_cache_directory

# Part of every key. Entries in another format are never read, and are evicted in time.
_ENTRY_FORMAT = 3


class FeatureStore:
    def __init__(self, max_size_gb: float) -> None:
        self.write_count = 0  # the number of inputs that this run had to encode
        directory = get_cache_directory() / "features"
        directory.mkdir(0o700, parents=True, exist_ok=True)  # features reveal the user's data
        with _convert_disk_errors():
            self._cache = Cache(
                directory, size_limit=int(max_size_gb * 1e9), eviction_policy="least-recently-used"
            )
            self._cache.cull()

    def read(self, keys: Iterable[str]) -> dict[str, Features]:
        """Return the features of those `keys` that are stored."""
        with _convert_disk_errors(), self._cache.transact(retry=True):
            entries = {key: self._cache.get(f"{_ENTRY_FORMAT}/{key}") for key in keys}
        return {
            key: _deserialize_features(entry) for key, entry in entries.items() if entry is not None
        }

    def write(self, features_by_key: Mapping[str, Features]) -> dict[str, Features]:
        """Return the features as `read` would, so that a first run equals a cached one."""
        entries = {key: _serialize_features(features) for key, features in features_by_key.items()}
        with _convert_disk_errors(), self._cache.transact(retry=True):
            for key, entry in entries.items():
                self._cache[f"{_ENTRY_FORMAT}/{key}"] = entry
        self.write_count += len(entries)
        return {key: _deserialize_features(entry) for key, entry in entries.items()}

    def close(self) -> None:
        self._cache.close()


@contextmanager
def _convert_disk_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        remedy = "free some disk space, or set SIGMASERVE_CACHE_DIR"
        raise SigmafuseError(f"cannot write {get_cache_directory()}: {error}; {remedy}") from error


def _serialize_features(features: Features) -> bytes:
    arrays = {
        "tokens": features.tokens.astype(np.float16),
        "pooled": features.pooled,
        "warning_codes": np.frombuffer(" ".join(features.warning_codes).encode(), np.uint8),
    }
    if features.states is not None:
        arrays["states"] = features.states.astype(np.float16)
    return save(arrays | ({"speech": features.speech.embedding} if features.speech else {}))


def _deserialize_features(entry: bytes) -> Features:
    arrays = load(entry)
    speech = SpeechFeatures(None, arrays["speech"]) if "speech" in arrays else None
    warning_codes = frozenset(arrays["warning_codes"].tobytes().decode().split())
    return Features(arrays["tokens"], arrays["pooled"], arrays.get("states"), speech, warning_codes)
