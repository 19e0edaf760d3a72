"""Labels that each request may choose, with a cache of their embeddings."""

from collections.abc import Sequence
from itertools import batched
from threading import Lock

import numpy as np
from cachetools import LRUCache

from sigmafuse.core.arrays import Arrays, collate
from sigmafuse.core.errors import InputError, TooLargeError
from sigmafuse.core.results import Task
from sigmafuse.engine.label_embedder import LABEL_BATCH_SIZE, LabelEmbedder, to_prompt_text
from sigmafuse.inference.labels import LabelSet, LabelSource
from sigmafuse.inference.options import ModelOptions

_MAX_LABEL_CHARACTERS = 300
_CACHE_SIZE = 20_000  # labels, in addition to those of one request
_REFERENCE_LABELS = ("coloured squares", "a harbour at night")


class OpenLabels(LabelSource):
    def __init__(self, stored: LabelSet, embedder: LabelEmbedder, options: ModelOptions) -> None:
        """`stored` is the bundle's label set, which `options` may replace as the default."""
        self._embedder = embedder
        self._max_labels = options.limits.max_labels
        self._lock = Lock()
        self._cache: LRUCache[str, Arrays] = LRUCache(_CACHE_SIZE + self._max_labels)
        for row, label in enumerate(stored.labels):
            embeddings = {name: array[row] for name, array in stored.fusion_inputs.items()}
            self._cache[to_prompt_text(label)] = embeddings
        self.default = self._resolve(stored, options.labels, options.task)

    def resolve(self, labels: Sequence[str] | None, task: Task | None) -> LabelSet:
        return self._resolve(self.default, labels, task)

    def find_uncached(self, labels: Sequence[str], task: Task | None) -> list[Sequence[str]]:
        labels = self._validate(labels, task or self.default.task)
        with self._lock:
            uncached = [label for label in labels if self._cache.get(to_prompt_text(label)) is None]
        self._embedder.tokenize(uncached)  # refuses an overlong label before any is embedded
        return list(batched(uncached, LABEL_BATCH_SIZE))

    def cache_embeddings(self, labels: Sequence[str]) -> None:
        self._get_embeddings(labels)

    def get_reference_inputs(self) -> Arrays:
        return self.resolve(_REFERENCE_LABELS, "single-label").fusion_inputs

    def _resolve(
        self, default: LabelSet, labels: Sequence[str] | None, task: Task | None
    ) -> LabelSet:
        task = task or default.task
        task_input = {"is_multi_label": np.array([task == "multi-label"], np.int64)}
        if not labels:
            _check_label_count(default.labels, task)
            return LabelSet(default.labels, task, default.fusion_inputs | task_input)
        labels = self._validate(labels, task)
        batches = batched(labels, LABEL_BATCH_SIZE)
        embeddings = [row for batch in batches for row in self._get_embeddings(batch)]
        return LabelSet(labels, task, collate(embeddings) | task_input)

    def _get_embeddings(self, labels: Sequence[str]) -> list[Arrays]:
        keys = list(map(to_prompt_text, labels))
        with self._lock:
            embeddings = {key: cached for key in keys if (cached := self._cache.get(key))}
        if uncached := [key for key in keys if key not in embeddings]:
            embeddings.update(zip(uncached, self._embedder.embed(uncached), strict=True))
            with self._lock:
                self._cache.update(embeddings)
        return [embeddings[key] for key in keys]

    def _validate(self, labels: Sequence[str], task: Task) -> list[str]:
        """Return the distinct, non-blank labels, or raise `InputError`."""
        if isinstance(labels, str):
            labels = [labels]
        distinct = list(dict.fromkeys(filter(None, map(str.strip, labels))))
        if len(distinct) > self._max_labels:
            cause = f"{len(distinct):,} labels; the limit is {self._max_labels:,}"
            raise TooLargeError("labels", cause)
        if (max_length := max(map(len, distinct), default=0)) > _MAX_LABEL_CHARACTERS:
            cause = f"a label has {max_length:,} characters; the limit is {_MAX_LABEL_CHARACTERS}"
            raise TooLargeError("labels", cause)
        _check_label_count(distinct, task)
        return distinct


def _check_label_count(labels: Sequence[str], task: Task) -> None:
    if len(labels) < (1 if task == "multi-label" else 2):
        raise InputError(
            "labels",
            f"got {list(labels)}, which leaves nothing to choose. Send each label as its own field "
            "(labels=cat, then labels=dog), or ask about one label with task=multi-label",
        )
