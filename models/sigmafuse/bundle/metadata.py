"""The schema of `bundle.json`.

Field names are stored, and the version hashes them, so renaming one breaks existing bundles. A new
field must be excluded from serialization while it has its default value.
"""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from sigmafuse.bundle.calibration import Calibration
from sigmafuse.core.devices import Precision
from sigmafuse.core.results import Component, Task
from sigmafuse.core.storage import compute_digest

BUNDLE_FORMAT = 4
MIN_BUNDLE_FORMAT = 3
METADATA_FILE = "bundle.json"
LABEL_ROLE = "labels"  # the key of the label encoder among the int8 graphs
GRAPH_NAME_PATTERN = r"^[a-z-]+-[0-9a-f]{32}$"

GraphName = Annotated[str, Field(pattern=GRAPH_NAME_PATTERN)]


class SigmaScale(BaseModel):
    """The sigmas that heatmaps draw in full blue and full red."""

    low: float
    high: float


class ModalityEntry(BaseModel):
    encoder: str  # the source's name, for display; the bundle holds its own copy of the weights
    graph: GraphName
    sigma_scale: SigmaScale
    settings: dict[str, int] = {}  # specific to the modality, such as a video's `frame_size`


class ReferenceSample(BaseModel):
    """A synthetic sample, and the model's float32 outputs for it when the bundle was written."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    files: dict[str, bytes]
    texts: dict[str, str]
    outputs: list[float]


class Int8Variant(BaseModel):
    """The quantized encoders that a CPU runs, and the calibration that was fitted through them."""

    graphs: dict[str, GraphName]  # by modality, or by LABEL_ROLE
    calibration: Calibration = Calibration()
    error: float = 0.0  # root mean square, against the reference outputs


class BundleMetadata(BaseModel):
    format: int = BUNDLE_FORMAT
    name: str
    task: Task
    labels: list[str]
    modalities: dict[str, ModalityEntry]
    fusion_graph: GraphName
    label_graph: GraphName | None = None  # only for a model that takes labels from the request
    speech_graph: GraphName | None = None  # only for a model that transcribes its audio
    calibration: Calibration = Calibration()
    references: list[ReferenceSample] = []
    int8: Int8Variant | None = None
    # The modalities whose encoders were too inaccurate in float16 on the training rows.
    float16_failures: list[str] = Field([], exclude_if=lambda names: not names)
    finetuned: list[str] = Field([], exclude_if=lambda names: not names)  # modalities
    components: list[Component] = Field([], exclude_if=lambda components: not components)
    # The concatenated fingerprint prefixes of each split's rows, which keep held-out rows unused.
    rows: dict[str, str] = {}

    @property
    def version(self) -> str:
        """A hash of every field that affects the predictions."""
        excluded: Any = {
            "name": True,
            "references": True,
            "rows": True,
            "components": True,
            "int8": {"error"},
        }
        return compute_digest(self.model_dump_json(exclude=excluded))[:8]

    @property
    def graph_names(self) -> list[str]:
        names = [entry.graph for entry in self.modalities.values()]
        names += self.int8.graphs.values() if self.int8 else []
        return [*names, self.fusion_graph, *filter(None, [self.label_graph, self.speech_graph])]

    def get_calibration(self, precision: Precision) -> Calibration:
        return self.int8.calibration if self.int8 and precision == "int8" else self.calibration
