"""Runs one modality's encoder on batches that form across concurrent callers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from sigmafuse.backends.base import Graph
from sigmafuse.core.arrays import Arrays, stack_padded
from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.features import Features
from sigmafuse.engine.observer import NULL_OBSERVER, EngineObserver
from sigmafuse.engine.scheduler import BatchScheduler, Job
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec
from sigmafuse.modalities.registry import MODALITIES

_MAX_BATCH_SIZE = 32
_MAX_BATCH_TOKENS = {"cpu": 256, "cuda": 8192}  # on a CPU, a larger batch only adds latency
_MIN_PADDED_LENGTH = 16  # for a graph that requires fixed shapes
_LENGTH_MULTIPLE = 4  # for other graphs: little padding, but four times as many chunks per shape

PoolFunction = Callable[[EncoderInputs, Sequence[Arrays]], Features]


class BatchedEncoder:
    """Image and video may share a graph, but each modality has its own queue and threads."""

    def __init__(
        self, name: str, spec: EncoderSpec, graph: Graph, observer: EngineObserver = NULL_OBSERVER
    ) -> None:
        self.spec = spec
        self.graph = graph
        self.pooler = MODALITIES[name].pooler_class(spec)
        # A single batch in flight would leave cores, or the GPU, idle between its steps.
        worker_count = max(2, get_core_count() // 2) if graph.device == "cpu" else 2
        self.scheduler = BatchScheduler(
            self._run_batch, worker_count, partial(observer.record_batch, name)
        )

    @property
    def cache_key(self) -> str:
        """Encoders with equal keys compute equal features."""
        return self.graph.cache_key

    @cached_property
    def placeholder(self) -> Features:
        """The features that stand in for this modality, masked out, in a sample that lacks it."""
        sizes = self.pooler.section_sizes
        return Features(np.zeros((1, sizes[0])), np.zeros(sum(sizes)))

    def encode(self, samples: Sequence[EncoderInputs]) -> list[Features]:
        return self.submit(samples)()

    def submit(self, samples: Sequence[EncoderInputs]) -> Callable[[], list[Features]]:
        """Queue `samples`, and return a function that waits for their features.

        An object that occurs several times, as a sample or as a chunk, is encoded once.
        """
        distinct_samples = {id(inputs): inputs for inputs in samples}
        jobs: dict[int, Job[Arrays, Arrays]] = {}
        jobs_by_sample = []
        for inputs in distinct_samples.values():
            new_chunks = {id(chunk): chunk for chunk in inputs.chunks if id(chunk) not in jobs}
            jobs_by_sample.append(list(map(self._create_job, new_chunks.values())))
            jobs.update(zip(new_chunks, jobs_by_sample[-1], strict=True))
        self.scheduler.submit(jobs_by_sample)

        def wait_for_features() -> list[Features]:
            pool = self._create_pool_function()
            features = {
                key: pool(inputs, [jobs[id(chunk)].future.result() for chunk in inputs.chunks])
                for key, inputs in distinct_samples.items()
            }
            return [features[id(inputs)] for inputs in samples]

        return wait_for_features

    def warm_up(self) -> None:
        """Run every padded shape once, if the graph requires fixed shapes."""
        if not self.graph.requires_fixed_shapes:
            return
        max_length = self.pooler.max_chunk_length or 1
        lengths = set(map(self._get_padded_length, range(1, max_length + 1)))
        # The largest shape runs first, so that the others reuse its memory.
        for length in sorted(lengths, reverse=True):
            chunk = self.pooler.create_example_chunk(length)
            for exponent in reversed(range(self._create_job(chunk).max_batch_size.bit_length())):
                self.graph.warm_up(self._collate([chunk] * 2**exponent))

    def close(self) -> None:
        self.scheduler.close()

    def _create_pool_function(self) -> PoolFunction:
        """The samples of one call of `submit` share the returned function."""
        return self._pool

    def _pool(self, inputs: EncoderInputs, outputs: Sequence[Arrays]) -> Features:
        return replace(
            self.pooler.pool(inputs, outputs),
            warning_codes=inputs.warning_codes,
            token_ids=inputs.token_ids,
        )

    def _create_job(self, chunk: Arrays) -> Job[Arrays, Arrays]:
        """Batch only chunks of equal shape, so that a chunk's padding depends on no other."""
        token_count = self.pooler.grid_size**2 or self._get_padded_length(len(chunk["mask"]))
        limit = min(_MAX_BATCH_SIZE, max(1, _MAX_BATCH_TOKENS[self.graph.device] // token_count))
        return Job(chunk, batch_key=token_count, max_batch_size=1 << (limit.bit_length() - 1))

    def _run_batch(self, chunks: Sequence[Arrays]) -> list[Arrays]:
        outputs = self.graph(self._collate(chunks))
        return [
            self.pooler.reduce_output(chunk, {name: array[row] for name, array in outputs.items()})
            for row, chunk in enumerate(chunks)
        ]

    def _collate(self, chunks: Sequence[Arrays]) -> Arrays:
        first = chunks[0]
        if self.graph.requires_fixed_shapes:
            chunks = [*chunks, *[first] * (_round_up_to_power_of_two(len(chunks)) - len(chunks))]
        length = self._get_padded_length(len(first["mask"])) if "mask" in first else None
        return {name: stack_padded([chunk[name] for chunk in chunks], length) for name in first}

    def _get_padded_length(self, length: int) -> int:
        if self.graph.requires_fixed_shapes:
            padded_length = max(_MIN_PADDED_LENGTH, _round_up_to_power_of_two(length))
        else:
            padded_length = length + -length % _LENGTH_MULTIPLE
        return min(padded_length, self.pooler.max_chunk_length or padded_length)


def _round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()
