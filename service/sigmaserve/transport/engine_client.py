"""A front end's proxies for the models and the memory budget of the engine process."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import cast

from sigmafuse.core.results import Task
from sigmafuse.engine.messages import EncoderInputBatch, EngineOutput
from sigmafuse.engine.sharing import ResourcePool
from sigmafuse.inference.labels import FixedLabels, LabelSet, LabelSource
from sigmafuse.inference.options import ModelOptions
from sigmafuse.inference.postprocessing import Postprocessor
from sigmafuse.inference.predictor import BasePredictor, Runtime
from sigmafuse.inference.preprocessing import Preprocessor
from sigmaserve.transport.channel import Channel
from sigmaserve.transport.messages import ModelLease


def lease_remote_predictors(
    channel: Channel, options: ModelOptions, pool: ResourcePool
) -> dict[str, BasePredictor]:
    """Return the engine's current models by name. This loads their tokenizers, but no weights."""
    leases: list[ModelLease] = channel.call("lease_models")
    return {
        lease.metadata.name: _RemotePredictor(
            lease.metadata,
            Preprocessor(lease.specs, options.limits, options.video_sound, pool),
            Postprocessor(lease.metadata, lease.calibration),
            _RemoteLabels(channel, lease)
            if lease.metadata.label_graph
            else FixedLabels(lease.default_labels),
            channel,
            lease,
        )
        for lease in leases
    }


@dataclass(frozen=True)
class _RemotePredictor(BasePredictor):
    channel: Channel
    lease: ModelLease

    def run_engine(self, samples: EncoderInputBatch, label_set: LabelSet) -> list[EngineOutput]:
        is_default = label_set.labels == self.lease.default_labels.labels
        labels = None if is_default else tuple(label_set.labels)
        outputs = self.channel.call("run_engine", self.lease.id, samples, labels, label_set.task)
        return cast(list[EngineOutput], outputs)

    def describe_runtime(self) -> Runtime:
        return self.lease.runtime

    def run_self_test(self) -> bool:
        return bool(self.channel.call("run_self_test", self.lease.id))

    def close(self) -> None:
        self.channel.start_call("release_model", self.lease.id)


class _RemoteLabels(LabelSource):
    """The engine holds the label embeddings, so all front ends share one cache."""

    def __init__(self, channel: Channel, lease: ModelLease) -> None:
        self._channel, self._lease_id = channel, lease.id
        self.default = lease.default_labels

    def resolve(self, labels: Sequence[str] | None, task: Task | None) -> LabelSet:
        if not (labels or task):
            return self.default
        return cast(LabelSet, self._channel.call("resolve_labels", self._lease_id, labels, task))

    def find_uncached(self, labels: Sequence[str], task: Task | None) -> list[Sequence[str]]:
        return list(self._channel.call("find_uncached_labels", self._lease_id, labels, task))

    def cache_embeddings(self, labels: Sequence[str]) -> None:
        self._channel.call("cache_label_embeddings", self._lease_id, labels)


class RemoteMemoryBudget:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def resize_reservation(self, key: Hashable, size: int) -> None:
        self._channel.call("resize_reservation", key, size)

    def release_reservation(self, key: Hashable) -> None:
        self._channel.start_call("release_reservation", key)
