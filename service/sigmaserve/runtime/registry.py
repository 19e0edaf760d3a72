"""Holds the served models, replaces them on reload, and closes them after their last use."""

import asyncio
import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import anyio
from anyio import to_thread

from sigmafuse.inference.predictor import BasePredictor
from sigmaserve.runtime.stages import select_model_name

# By then, the last request's stack frames and the encoders' threads have dropped their references.
_GC_DELAY_SECONDS = 0.25


Predictors = Mapping[str, BasePredictor]  # by model name; the first is the default


@dataclass
class _Generation:
    """The models that one start or reload loaded together."""

    predictors: Predictors
    lease_count: int = 0

    def close(self) -> None:
        for predictor in self.predictors.values():
            predictor.close()


class ModelRegistry:
    """Not thread-safe: only the event loop may use it."""

    def __init__(self, load_predictors: Callable[[], Predictors]) -> None:
        self._load_predictors = load_predictors
        self._reload_lock = anyio.Lock()
        self._current = _Generation(load_predictors())

    def get_predictors(self) -> Predictors:
        """Return the current models. A reload may close them at the caller's next `await`."""
        return self._current.predictors

    @contextmanager
    def lease_predictors(self) -> Iterator[Predictors]:
        """Keep the current models open for the block, even if a reload retires them meanwhile."""
        generation = self._current
        generation.lease_count += 1
        try:
            yield generation.predictors
        finally:
            generation.lease_count -= 1
            self._close_if_unused(generation)

    async def reload_models(self) -> None:
        """Raise `SigmafuseError`, and keep all current models, if any new one fails to load."""
        async with self._reload_lock:
            predictors = await to_thread.run_sync(self._load_predictors)
            retired, self._current = self._current, _Generation(predictors)
            self._close_if_unused(retired)

    def close(self) -> None:
        self._current.close()

    def _close_if_unused(self, generation: _Generation) -> None:
        if generation is self._current or generation.lease_count:
            return
        generation.close()
        # Reference cycles hold the weights, and are too few objects to trigger a collection.
        asyncio.get_running_loop().call_later(_GC_DELAY_SECONDS, gc.collect)


def select_predictor(predictors: Predictors, name: str | None = None) -> BasePredictor:
    """Return the model `name`, or the default model. Raise `InputError` if there is none."""
    return predictors[select_model_name(predictors, name)]
