"""Runs an encoder's top layers, with gradients, on the stored output of its lower layers."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from sigmafuse.core.arrays import Arrays, collate
from sigmafuse.core.progress import track_progress
from sigmafuse.data.rows import Row
from sigmafuse.nn.base import TunableEncoder
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.record_file import RecordFile
from sigmafuse.training.token_store import TokenBatch

_BATCH_SIZE = 16


class TopLayers:
    def __init__(
        self, name: str, encoder: TunableEncoder, cache: FeatureCache, device: torch.device
    ) -> None:
        self.encoder = encoder.to(device)
        self._name, self._cache, self._device = name, cache, device
        self._is_grid = cache.encoders[name].pooler.grid_size > 0
        self._file = RecordFile()
        self._record_by_row: dict[int, int] = {}

    def measure_seconds_per_row(self, rows: Sequence[Row]) -> float:
        """Time the lower layers on a few of `rows`. The first of two runs is a warm-up."""
        sample = [row for row in rows if self._name in row.cells][:_BATCH_SIZE]
        list(self._run_lower_layers(sample[:2]))
        start_time = time.perf_counter()
        list(self._run_lower_layers(sample))
        return (time.perf_counter() - start_time) / len(sample)

    def store_lower_states(self, rows: Sequence[Row]) -> None:
        """Run the lower layers. `apply` refers to each row by its index in `rows`."""
        indices = [index for index, row in enumerate(rows) if self._name in row.cells]
        if not self._is_grid:  # texts of similar length need less padding
            indices.sort(key=lambda index: len(str(rows[index].cells[self._name])))
        progress = track_progress(indices, f"Running the lower {self._name} layers")
        records = self._run_lower_layers([rows[index] for index in indices])
        for index, record in zip(progress, records, strict=True):
            self._record_by_row[index] = self._file.append(record)

    def apply(self, batch: TokenBatch, rows: Tensor) -> TokenBatch:
        """Replace what the frozen top layers computed in `batch`, which holds clean `rows`."""
        records = [self._file.read(self._record_by_row.get(row, 0)) for row in rows.tolist()]
        stored = self._collate(records)
        # A row without this modality is masked out, and its indices refer to another row.
        positions = stored["positions"].gather(1, batch.indices * batch.tokens.mask)[..., None]
        with self._autocast():
            if self._is_grid:  # as in FLIP, the top layers see only the sampled patches
                lower_states = stored["states"].take_along_dim(positions, 1)
                states, sections = self.encoder.run_top_layers(lower_states.float(), stored["mask"])
            else:
                states, sections = self.encoder.run_top_layers(
                    stored["states"].float(), stored["mask"]
                )
                states = states.take_along_dim(positions, 1)
        tuned = sections.flatten(1)
        pooled = torch.cat([tuned, batch.tokens.pooled[:, tuned.shape[1] :]], 1)
        return batch._replace(tokens=batch.tokens._replace(pooled=pooled), states=states)

    def close(self) -> None:
        self._file.close()

    def _run_lower_layers(self, rows: Sequence[Row]) -> Iterator[Arrays]:
        grid_size = self._cache.encoders[self._name].pooler.grid_size
        for batch in batched(self._cache.process_rows(self._name, rows), _BATCH_SIZE, strict=False):
            chunks = [inputs.chunks[0] for inputs in batch]
            with torch.no_grad(), self._autocast():
                states = self.encoder.run_lower_layers(self._collate(chunks))
            for inputs, row_states in zip(batch, states.half().cpu().numpy(), strict=True):
                length = grid_size**2 or len(inputs.chunks[0]["mask"])
                yield {
                    "states": row_states[:length],
                    "mask": np.ones(length, bool),
                    "positions": np.array(inputs.positions or range(length)),
                }

    def _collate(self, records: Sequence[Arrays]) -> dict[str, Tensor]:
        arrays = collate(records)
        return {name: torch.from_numpy(array).to(self._device) for name, array in arrays.items()}

    def _autocast(self) -> AbstractContextManager[object]:
        """Use bfloat16 where the hardware has it. Emulating it is slower than float32."""
        if self._device.type == "cuda":
            is_supported = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_supported = torch.cpu._is_avx512_bf16_supported()
        return torch.autocast(self._device.type, torch.bfloat16, is_supported)
