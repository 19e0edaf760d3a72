"""The stored calibration of a model. `sigmafuse.uncertainty` fits and applies it."""

from pydantic import BaseModel, Field, PositiveFloat

DEFAULT_ERROR_RATE = 0.1  # among the predictions that are accepted without review


class ConformalQuantiles(BaseModel):
    """Quantiles of the true labels' scores on the calibration rows."""

    rows: int = 0  # the number of independent calibration rows
    step: int = 1
    # Entry i is the highest score threshold at which the sets miss at most i * step rows.
    floors: list[float] = []


class AcceptanceThreshold(BaseModel):
    """The outcome of Learn-then-Test. The default accepts no prediction."""

    above: float = 1.0  # a prediction is accepted if its confidence exceeds this
    share: float = 0.0  # the fraction of calibration rows that are accepted
    # Set only if no row is accepted: the lowest certifiable error rate, and the estimated number
    # of additional calibration rows that would certify the requested rate.
    lowest_rate: float | None = None
    more_rows: int | None = None


class SubsetCalibration(BaseModel):
    """The calibration of one modality subset. The defaults leave the logits unchanged."""

    temperature: PositiveFloat = 1.0
    offset: float = 0.0  # multi-label only: added to every logit
    thresholds: list[float] | None = None  # multi-label only: one for each label, by default 0.5
    sets: ConformalQuantiles = ConformalQuantiles()
    acceptance: AcceptanceThreshold = AcceptanceThreshold()


class InputCutoffs(BaseModel):
    """A modality is `degraded` above `sigma`, and `unfamiliar` above `novelty`."""

    sigma: float = 0.6
    novelty: float | None = None


class Calibration(BaseModel):
    """The calibration of a model in one precision."""

    error_rate: float = DEFAULT_ERROR_RATE
    base_rates: list[float] | None = None  # each label's mean probability
    mean_sigma: dict[str, float] = {}  # by modality
    cutoffs: dict[str, InputCutoffs] = {}  # by modality
    subsets: dict[str, SubsetCalibration] = {}  # only those with enough calibration rows
    # The partial-reading warnings that enough calibration rows had. It is not stored if empty,
    # so that the version of a bundle without it stays the same.
    partial_reading: list[str] = Field(default=[], exclude_if=lambda codes: not codes)
