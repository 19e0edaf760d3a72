"""The options for loading a model. This module imports no model library."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sigmafuse.core.devices import BackendChoice, DeviceChoice, PrecisionChoice
from sigmafuse.core.limits import Limits
from sigmafuse.core.results import Task

BUILT_IN = "built-in"  # accepted in place of a bundle's directory


@dataclass(frozen=True)
class ModelOptions:
    backend: BackendChoice = "auto"
    device: DeviceChoice = "auto"
    precision: PrecisionChoice = "auto"
    # The defaults for requests that do not specify these three.
    labels: Sequence[str] | None = None
    task: Task | None = None
    video_sound: bool = True
    limits: Limits = field(default_factory=Limits)
