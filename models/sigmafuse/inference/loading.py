"""Loads a bundle as a `Predictor`, in the fastest precision that passes the self-test."""

import logging
from dataclasses import replace

from safetensors.numpy import load_file

from sigmafuse.backends.base import Backend
from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.calibration import Calibration
from sigmafuse.bundle.graph_files import LABEL_INPUTS_FILE
from sigmafuse.bundle.integrity import check_integrity
from sigmafuse.bundle.reader import Bundle
from sigmafuse.core.devices import Precision
from sigmafuse.core.errors import BundleError, SigmafuseError
from sigmafuse.core.formatting import get_first_line
from sigmafuse.engine.engine import Engine
from sigmafuse.engine.label_embedder import LabelEmbedder
from sigmafuse.engine.loading import get_encoder_specs, load_graphs
from sigmafuse.engine.observer import NULL_OBSERVER, EngineObserver
from sigmafuse.engine.sharing import ResourcePool
from sigmafuse.inference.labels import FixedLabels, LabelSet, LabelSource
from sigmafuse.inference.open_labels import OpenLabels
from sigmafuse.inference.options import ModelOptions
from sigmafuse.inference.postprocessing import Postprocessor
from sigmafuse.inference.predictor import Predictor
from sigmafuse.inference.preprocessing import Preprocessor
from sigmafuse.inference.self_test import CALIBRATION_TOLERANCE, CORRUPTION_THRESHOLD

logger = logging.getLogger(__name__)


def load_predictor(
    bundle: Bundle,
    options: ModelOptions | None = None,
    *,
    backend: Backend | None = None,
    observer: EngineObserver = NULL_OBSERVER,
    pool: ResourcePool | None = None,
) -> Predictor:
    """Raise `BundleError` unless the bundle is intact and reproduces its reference outputs.

    An open `backend` takes precedence over `options.backend` and `options.device`. Predictors
    that are loaded with the same `pool` share their identical encoders and tokenizers.
    """
    options = options or ModelOptions()
    backend = backend or open_backend(options.backend, options.device)
    check_integrity(bundle)
    try:
        loader = PredictorLoader(bundle, backend, options, observer, pool)
        is_reduced_allowed = options.precision == "auto"
        predictor = loader.load_reduced_precision() if is_reduced_allowed else None
        return predictor or loader.load_float32()
    except SigmafuseError:
        raise
    except Exception as error:  # each library reports a corrupted file with its own exception
        reason = get_first_line(error)
        raise BundleError(f"cannot load the model in {bundle.directory}: {reason}") from error


class PredictorLoader:
    """Loads one bundle in any precision. The predictors share their preprocessor."""

    def __init__(
        self,
        bundle: Bundle,
        backend: Backend,
        options: ModelOptions,
        observer: EngineObserver = NULL_OBSERVER,
        pool: ResourcePool | None = None,
    ) -> None:
        self._pool = pool or ResourcePool()
        self._bundle, self._metadata = bundle, bundle.metadata
        self._backend, self._options, self._observer = backend, options, observer
        specs = get_encoder_specs(bundle)
        self._preprocessor = Preprocessor(specs, options.limits, options.video_sound, self._pool)

    def load_reduced_precision(self) -> Predictor | None:
        """Return `None` if the back end has no such precision, or if it fails the self-test."""
        precision = self._backend.reduced_precision
        if precision == "float16":
            tolerance = CALIBRATION_TOLERANCE
        elif precision == "int8" and self._metadata.int8:
            # Another CPU rounds differently, but its error should be of the same size.
            tolerance = 2 * self._metadata.int8.error + CALIBRATION_TOLERANCE
        else:
            return None
        try:
            predictor = self.load_unchecked(precision)
            error = predictor.create_self_test().compute_rms_error(self._metadata.references)
        except Exception as failure:
            if precision != "float16" or isinstance(failure, SigmafuseError):
                raise
            # A float16 graph is derived here, which may fail for an unusual encoder.
            logger.warning("using float32: float16 failed with %s", get_first_line(failure))
            return None
        if error <= tolerance:
            return predictor
        predictor.close()
        logger.warning(
            "using float32: in %s, the reference outputs are off by %.2g", precision, error
        )
        return None

    def load_float32(self) -> Predictor:
        predictor = self.load_unchecked("float32")
        error = predictor.create_self_test().compute_max_error(self._metadata.references)
        if error <= CALIBRATION_TOLERANCE:
            return predictor
        mismatch = (
            f"with {self._backend.name} on {self._backend.device}, "
            f"its reference outputs are off by {error:.2g}"
        )
        if error > CORRUPTION_THRESHOLD:
            predictor.close()
            raise BundleError(
                f"{self._bundle.directory} is damaged, or cannot run here: {mismatch}"
            )
        logger.warning("the model is not calibrated until `calibrate` has run here: %s", mismatch)
        uncalibrated = Calibration(error_rate=self._metadata.calibration.error_rate)
        return replace(predictor, postprocessor=Postprocessor(self._metadata, uncalibrated))

    def load_unchecked(self, precision: Precision) -> Predictor:
        """Load the graphs without running the self-test."""
        text_processor = self._preprocessor.processors.get("text")
        engine, label_embedder = load_graphs(
            self._bundle, self._backend, precision, text_processor, self._pool, self._observer
        )
        label_source = self._create_label_source(label_embedder)
        self._check_label_count(engine, label_source.default)
        postprocessor = Postprocessor(self._metadata, self._metadata.get_calibration(precision))
        return Predictor(
            self._metadata, self._preprocessor, postprocessor, label_source, self._backend, engine
        )

    def _create_label_source(self, label_embedder: LabelEmbedder | None) -> LabelSource:
        path = self._bundle.get_graph_path(self._metadata.fusion_graph) / LABEL_INPUTS_FILE
        fusion_inputs = load_file(path) if path.exists() else {}  # only a zero-shot model has it
        stored = LabelSet(self._metadata.labels, self._metadata.task, fusion_inputs)
        if label_embedder:
            return OpenLabels(stored, label_embedder, self._options)
        return FixedLabels(FixedLabels(stored).resolve(self._options.labels, self._options.task))

    def _check_label_count(self, engine: Engine, label_set: LabelSet) -> None:
        [output] = engine.fuse([{}], label_set.fusion_inputs)
        if (logit_count := output.logits.shape[-1]) != len(label_set.labels):
            raise BundleError(
                f"the metadata of {self._bundle.directory} is damaged: `labels` has "
                f"{len(label_set.labels)} entries, but the model predicts {logit_count}"
            )
