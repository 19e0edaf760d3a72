"""Encodes contents and manifest rows, reusing the features of identical encoder inputs."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched
from typing import Any

from safetensors.numpy import save

from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.features import Features
from sigmafuse.core.storage import compute_digest
from sigmafuse.data.rows import Row, RowLocation
from sigmafuse.engine.encoder import BatchedEncoder
from sigmafuse.inference.preprocessing import Preprocessor
from sigmafuse.modalities.base import EncoderInputs
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.training.feature_store import FeatureStore

logger = logging.getLogger(__name__)

_TEXT_BATCH_SIZE = 512  # large enough that many texts have equal lengths and share a batch


class FeatureCache:
    """Several caches, such as one for each precision, may share a `store`."""

    def __init__(
        self,
        store: FeatureStore,
        preprocessor: Preprocessor,
        encoders: Mapping[str, BatchedEncoder],
    ) -> None:
        self.store = store
        self.preprocessor = preprocessor
        self.encoders = encoders
        self._partially_read_rows: dict[str, set[RowLocation]] = defaultdict(set)  # by warning

    def replace_encoders(self, encoders: Mapping[str, BatchedEncoder]) -> "FeatureCache":
        """Return a cache with the same store, in which `encoders` replace those of their names."""
        return FeatureCache(self.store, self.preprocessor, {**self.encoders, **encoders})

    def encode_contents(self, name: str, contents: Sequence[Any]) -> list[Features]:
        """Return the features of decoded `contents` of the modality `name`."""
        return self._encode_batch(
            name, list(map(self.preprocessor.processors[name].process, contents))
        )

    def encode_rows(self, name: str, rows: Sequence[Row]) -> Iterator[Features]:
        for batch in batched(
            self.process_rows(name, rows), self._get_batch_size(name), strict=False
        ):
            yield from self._encode_batch(name, batch)

    def process_rows(self, name: str, rows: Sequence[Row]) -> Iterator[EncoderInputs]:
        """Yield each row's encoder inputs. Files are decoded in parallel, a few rows ahead."""
        processor = self.preprocessor.processors[name]

        def process_row(row: Row) -> EncoderInputs:
            inputs = processor.process(row.decode(name))
            for code in inputs.warning_codes:
                self._partially_read_rows[code].add(row.location)
            return inputs

        if not MODALITIES[name].is_file:  # tokenizing is faster than handing a text to a thread
            yield from map(process_row, rows)
            return
        with ThreadPoolExecutor(get_core_count()) as executor:
            yield from executor.map(process_row, rows, buffersize=self._get_batch_size(name))

    def log_partially_read_rows(self) -> None:
        for code, locations in self._partially_read_rows.items():
            count, example = f"{len(locations):,}", min(locations)
            logger.warning("%s rows were read only in part (%s), such as %s", count, code, example)

    def _get_batch_size(self, name: str) -> int:
        return 2 * get_core_count() if MODALITIES[name].is_file else _TEXT_BATCH_SIZE

    def _encode_batch(self, name: str, batch: Sequence[EncoderInputs]) -> list[Features]:
        encoder = self.encoders[name]
        keys = [_compute_key(name, encoder, inputs) for inputs in batch]
        features = self.store.read(keys)
        missing_inputs = {
            key: item for key, item in zip(keys, batch, strict=True) if key not in features
        }
        new_features = encoder.encode(list(missing_inputs.values()))
        features |= self.store.write(dict(zip(missing_inputs, new_features, strict=True)))
        # The token IDs are not stored, because they would reveal the text itself.
        return [
            replace(features[key], token_ids=item.token_ids)
            for key, item in zip(keys, batch, strict=True)
        ]


def _compute_key(name: str, encoder: BatchedEncoder, inputs: EncoderInputs) -> str:
    return compute_digest(
        name,
        encoder.cache_key,
        str(inputs.positions),
        *sorted(inputs.warning_codes),
        *map(save, inputs.chunks),
    )
