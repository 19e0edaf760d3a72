"""A loaded model, as the composition of its preprocessor, engine and postprocessor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sigmafuse.backends.base import Backend
from sigmafuse.bundle.calibration import Calibration
from sigmafuse.bundle.metadata import BundleMetadata
from sigmafuse.core.devices import Device, Precision
from sigmafuse.core.errors import InputError
from sigmafuse.core.results import Result, Task
from sigmafuse.engine.engine import Engine
from sigmafuse.engine.messages import EncoderInputBatch, EngineOutput, EngineRequest
from sigmafuse.inference.labels import LabelSet, LabelSource
from sigmafuse.inference.postprocessing import Postprocessor
from sigmafuse.inference.preprocessing import PreprocessedSample, Preprocessor
from sigmafuse.inference.self_test import CORRUPTION_THRESHOLD, SelfTest
from sigmafuse.modalities.base import RawInput
from sigmafuse.uncertainty.conformal import DEFAULT_COVERAGE


class Runtime(NamedTuple):
    backend: str
    device: Device
    precision: dict[str, Precision]  # of each modality's encoder


@dataclass(frozen=True)
class BasePredictor(ABC):
    """The stages around an engine, which may be in another process. Threads may share it."""

    metadata: BundleMetadata
    preprocessor: Preprocessor
    postprocessor: Postprocessor
    label_source: LabelSource

    @property
    def version(self) -> str:
        return self.postprocessor.version

    @property
    def calibration(self) -> Calibration:
        """The calibration for the precision in use."""
        return self.postprocessor.calibration

    def predict(
        self,
        *,
        labels: Sequence[str] | None = None,
        task: Task | None = None,
        coverage: float = DEFAULT_COVERAGE,
        video_sound: bool | None = None,
        **inputs: RawInput | None,
    ) -> Result:
        """Predict one sample, as in `predict(image=file_bytes, text="a title")`."""
        sample = self.preprocessor.preprocess(inputs, video_sound)
        [result] = self.predict_batch([sample], self.label_source.resolve(labels, task), coverage)
        return result

    def predict_batch(
        self,
        samples: Sequence[PreprocessedSample],
        label_set: LabelSet,
        coverage: float = DEFAULT_COVERAGE,
    ) -> list[Result]:
        """Run one forward pass. No sample's result depends on the other samples."""
        if not 0 < coverage < 1:
            raise InputError("coverage", f"{coverage} is not between 0 and 1")
        if not samples:
            return []
        encoder_inputs = [sample.encoder_inputs for sample in samples]
        outputs = self.run_engine(encoder_inputs, label_set)
        return self.postprocessor.postprocess(samples, outputs, label_set, coverage)

    @abstractmethod
    def run_engine(self, samples: EncoderInputBatch, label_set: LabelSet) -> list[EngineOutput]: ...

    @abstractmethod
    def describe_runtime(self) -> Runtime: ...

    @abstractmethod
    def run_self_test(self) -> bool:
        """Return whether the model still reproduces its reference outputs."""

    @abstractmethod
    def close(self) -> None: ...


@dataclass(frozen=True)
class Predictor(BasePredictor):
    """`load_predictor` creates one. Threads that share it also share its batches."""

    backend: Backend
    engine: Engine

    @property
    def precision(self) -> dict[str, Precision]:
        """The precision in which each modality's encoder runs."""
        return {name: encoder.graph.precision for name, encoder in self.engine.encoders.items()}

    def run_engine(self, samples: EncoderInputBatch, label_set: LabelSet) -> list[EngineOutput]:
        return self.engine.run(EngineRequest(samples, label_set.fusion_inputs))

    def describe_runtime(self) -> Runtime:
        return Runtime(self.backend.name, self.backend.device, self.precision)

    def create_self_test(self) -> SelfTest:
        return SelfTest(self.preprocessor, self.engine, self.label_source.get_reference_inputs())

    def run_self_test(self) -> bool:
        error = self.create_self_test().compute_rms_error(self.metadata.references)
        return error <= CORRUPTION_THRESHOLD

    def close(self) -> None:
        """Stop the engine's threads. Later predictions raise `RuntimeError`."""
        self.engine.close()
