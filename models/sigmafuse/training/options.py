"""The options of training, calibration and evaluation. This module imports no model library."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sigmafuse.bundle.method import Method
from sigmafuse.core.devices import BackendChoice, DeviceChoice, PrecisionChoice
from sigmafuse.core.results import Task
from sigmafuse.data.options import ManifestOptions
from sigmafuse.training.config import Hyperparameters

FinetuneChoice = Literal["auto", "on", "off"]

DEFAULT_TIME_LIMIT = 900
EVALUATED_CORRUPTED_ROWS = 40


@dataclass(frozen=True)
class TrainingOptions:
    name: str | None = None  # by default, the name of the output directory
    task: Task | None = None  # by default, multi-label if any row has several labels
    manifest: ManifestOptions = field(default_factory=ManifestOptions)
    encoders: Mapping[str, str | None] = field(default_factory=dict)  # by modality
    frame_size: int | None = None  # by default, half the side of the encoder's input images
    method: Method = field(default_factory=Method)
    corrupted_rows: int = 256
    finetune: FinetuneChoice = "auto"
    time_limit: float | None = None  # in seconds; see `get_time_limit`
    error_rate: float | None = None  # by default, that of the replaced bundle, or 0.1
    cache_gb: float = 20.0
    seed: int = 0
    backend: BackendChoice = "auto"
    device: DeviceChoice = "auto"
    precision: PrecisionChoice = "auto"  # auto: int8 on a CPU, for the encoders with a low error
    hyperparameters: Hyperparameters = field(default_factory=Hyperparameters)

    def get_time_limit(self) -> float:
        """Only `finetune="auto"` has a limit by default."""
        return self.time_limit or (DEFAULT_TIME_LIMIT if self.finetune == "auto" else math.inf)


@dataclass(frozen=True)
class HeldOutOptions:
    """The options for calibrating or evaluating a bundle."""

    manifest: ManifestOptions = field(default_factory=ManifestOptions)
    labels: Sequence[str] = ()  # only for the built-in model; by default, the manifest's labels
    task: Task | None = None  # only for the built-in model
    cache_gb: float = TrainingOptions.cache_gb
    backend: BackendChoice = "auto"
    device: DeviceChoice = "auto"
