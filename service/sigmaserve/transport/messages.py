"""What the engine process tells a front end about a loaded model."""

from typing import NamedTuple

from sigmafuse.bundle.calibration import Calibration
from sigmafuse.bundle.metadata import BundleMetadata
from sigmafuse.inference.labels import LabelSet
from sigmafuse.inference.predictor import Runtime
from sigmafuse.modalities.base import EncoderSpec


class ModelLease(NamedTuple):
    """The engine keeps this exact model loaded until the front end releases `id`.

    Every call names its lease, so a reload cannot pair one version's outputs with the calibration
    of another.
    """

    id: int
    metadata: BundleMetadata
    specs: dict[str, EncoderSpec]
    calibration: Calibration
    default_labels: LabelSet  # without `fusion_inputs`, which stay in the engine
    runtime: Runtime
