"""Loads the bundles of a server, which share their identical encoders and tokenizers."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from sigmafuse.backends.selection import open_backend
from sigmafuse.builtin.resolve import resolve_bundle
from sigmafuse.bundle.reader import Bundle
from sigmafuse.core.cpu import limit_blas_threads
from sigmafuse.core.errors import SigmafuseError
from sigmafuse.engine.observer import EngineObserver
from sigmafuse.engine.sharing import ResourcePool
from sigmafuse.inference.loading import load_predictor
from sigmafuse.inference.options import BUILT_IN, ModelOptions
from sigmafuse.inference.predictor import BasePredictor, Predictor

logger = logging.getLogger(__name__)


class ModelLoader:
    """A reload reuses the encoders of the current models, unless their files have changed."""

    def __init__(
        self, paths: Sequence[Path], options: ModelOptions, observer: EngineObserver
    ) -> None:
        self._paths, self._options, self._observer = paths, options, observer
        # An unusable device is reported before the minutes that building a bundle may take.
        self._backend = open_backend(options.backend, options.device)
        self._pool = ResourcePool()

    def load_predictors(self) -> dict[str, Predictor]:
        bundles = resolve_bundles(self._paths)
        has_open_labels = any(bundle.metadata.label_graph for bundle in bundles.values())
        predictors = {}
        with ExitStack() as close_on_failure:
            for name, bundle in bundles.items():
                options = self._options
                if has_open_labels and not bundle.metadata.label_graph:
                    options = replace(options, labels=(), task=None)  # meant for the other model
                predictors[name] = load_predictor(
                    bundle, options, backend=self._backend, observer=self._observer, pool=self._pool
                )
                close_on_failure.callback(predictors[name].close)
            close_on_failure.pop_all()
        limit_blas_threads()
        return predictors


def resolve_bundles(paths: Sequence[Path]) -> dict[str, Bundle]:
    """Return the bundles by model name. Without `paths`, return only the built-in model."""
    bundles: dict[str, Bundle] = {}
    for bundle in map(resolve_bundle, paths or [Path(BUILT_IN)]):
        if other := bundles.get(name := bundle.metadata.name):
            raise SigmafuseError(
                f"the models in {other.directory} and {bundle.directory} are both named {name!r}, "
                "but a request selects a model by name; train one of them with another --name"
            )
        bundles[name] = bundle
    return bundles


def log_startup(predictors: Mapping[str, BasePredictor], url: str) -> None:
    runtimes = [predictor.describe_runtime() for predictor in predictors.values()]
    precisions = {precision for runtime in runtimes for precision in runtime.precision.values()}
    logger.info(
        "Serving %s with %s on %s in %s at %s",
        ", ".join(predictors),
        runtimes[0].backend,
        runtimes[0].device,
        " and ".join(sorted(precisions)),
        url,
    )
