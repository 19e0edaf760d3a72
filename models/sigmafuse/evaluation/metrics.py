"""The schema of `metrics.json`. Users read its field names, including those of nested models."""

from pydantic import BaseModel

from sigmafuse.core.results import ModelIdentity
from sigmafuse.evaluation.corruption import CorruptionCurve
from sigmafuse.evaluation.missing import MissingCurve
from sigmafuse.evaluation.mistakes import Mistake
from sigmafuse.evaluation.subsets import SubsetMetrics


class Metrics(BaseModel):
    model: ModelIdentity
    backend: str
    device: str
    precision: dict[str, str]
    rows: int
    error_rate: float
    score: str  # the name of the score that the curves use
    subsets: dict[str, SubsetMetrics]
    missing: dict[str, MissingCurve]
    damage: list[CorruptionCurve]
    mistakes: list[Mistake]
