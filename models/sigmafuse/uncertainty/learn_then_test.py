"""Selects the confidence threshold above which a prediction is accepted without review.

The method is Learn then Test: Angelopoulos, Bates, Candès, Jordan and Lei (2021), "Learn then Test:
Calibrating Predictive Algorithms to Achieve Risk Control", https://arxiv.org/abs/2110.01052.

A threshold lambda accepts the eligible rows whose confidence exceeds it. Its risk R(lambda) is the
expected loss of an accepted row, where a loss lies in [0, 1]. Each candidate has the null
hypothesis R(lambda) > alpha. Fixed-sequence testing visits the candidates from the highest
threshold to the lowest, and stops at the first null hypothesis that it cannot reject. With J
starting points, each tested at level delta / J, the family-wise error rate is at most delta, so the
lowest rejected threshold satisfies P(R(lambda) <= alpha) >= 1 - delta.

This module departs from the paper in two ways:

- The paper fixes a grid of thresholds in advance. Here the grid consists of counts n of accepted
  rows, and lambda is the confidence of the most confident row that is not accepted. The counts
  depend on alpha, delta, the task, the row count and ties in confidence, but not on any loss.
- The paper's model is independent of the calibration rows. Here the temperature and the other
  parameters that `fit_calibration` fits come from the same rows.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import rel_entr
from scipy.stats import binom, nbinom

from sigmafuse.bundle.calibration import AcceptanceThreshold
from sigmafuse.core.arrays import Array
from sigmafuse.core.results import Task

DELTA = 0.1  # the probability, over calibration sets, that the risk exceeds alpha

# The first sequence starts at the lowest count at which an empirical risk of this fraction of alpha
# rejects the null hypothesis. It is higher for multi-label tasks, where most losses are above 0.
_START_RISK_FRACTIONS = {"single-label": 0.25, "multi-label": 0.6}
# The ratio of consecutive starting points. Later sequences can still reject if a few mislabeled
# rows among the most confident ones stop the first.
_START_RATIO = 8

# The following constants affect only the advice that is given when no threshold is certified.
_ALPHA_GRID = np.concatenate([np.arange(1, 20) / 1000, np.arange(2, 100) / 100])
_SCALE_GRID = 1.1 ** np.arange(1, 50)  # multiples of the row count, up to about 100
_MAX_EXTRAPOLATED_ROWS = 50_000
_MIN_OBSERVED_ROWS = 8  # to extrapolate from; fewer rows may all be correct by chance

# Maps counts n [candidates] to the summed loss [candidates] of the n most confident rows.
_LossCurve = Callable[[Array], Array]


def fit_acceptance(
    confidence: Array, losses: Array, is_eligible: Array, alpha: float, task: Task
) -> AcceptanceThreshold:
    """Return the lowest threshold whose risk is certified to be at most `alpha`.

    `confidence`, `losses` and the mask `is_eligible` are [rows], for i.i.d. calibration rows. A row
    that is not eligible is never accepted. If no threshold is certified, the result accepts
    nothing, and estimates which `alpha` or how many more rows would suffice.
    """
    eligible_confidence = confidence[is_eligible]
    order = np.argsort(-eligible_confidence, kind="stable")
    # Entry n of these three arrays [eligible rows + 1] describes accepting n rows. The last
    # threshold is just below the lowest confidence, because no row certifies a lower one.
    thresholds = np.append(eligible_confidence[order], eligible_confidence.min(initial=1) - 1e-9)
    cumulative_losses = np.append(0, losses[is_eligible][order].cumsum())
    # No threshold separates rows of equal confidence, so a tie rounds n down.
    attainable_counts = np.searchsorted(-thresholds, -thresholds)

    loss_curve = _build_loss_curve(cumulative_losses)
    certify = partial(_run_fixed_sequence_tests, loss_curve, attainable_counts, task=task)
    if accepted_count := certify(alpha):
        accepted_fraction = accepted_count / len(confidence)
        return AcceptanceThreshold(above=thresholds[accepted_count], share=accepted_fraction)
    scale = _estimate_required_scale(cumulative_losses, alpha, task)
    return AcceptanceThreshold(
        lowest_rate=next(filter(certify, _ALPHA_GRID[alpha < _ALPHA_GRID]), None),
        more_rows=None if scale is None else round((scale - 1) * len(confidence)),
    )


def compute_p_values(loss_sums: Array, counts: Array, alpha: float, task: Task) -> Array:
    """Return p-values [candidates] for the null hypothesis that the risk exceeds `alpha`.

    With n = `counts` and the empirical risk r = `loss_sums` / n, both [candidates], a multi-label
    task gets the paper's Hoeffding-Bentkus p-value,

        min(exp(-n * h1(min(r, alpha), alpha)), e * P(Binomial(n, alpha) <= ceil(n * r))),

    where h1 is the Kullback-Leibler divergence of two Bernoulli distributions. A single-label loss
    is 0 or 1, so that task gets the exact binomial tail, without the factor e.
    """
    binomial_tail: Array = binom.cdf(np.ceil(loss_sums - 1e-9), counts, alpha)
    if task == "single-label":
        return binomial_tail
    empirical_risk = np.minimum(loss_sums / np.maximum(counts, 1), alpha)
    h1 = rel_entr(empirical_risk, alpha) + rel_entr(1 - empirical_risk, 1 - alpha)
    p_values: Array = np.minimum(np.exp(-counts * h1), np.e * binomial_tail)
    return p_values


def _run_fixed_sequence_tests(
    loss_curve: _LossCurve, attainable_counts: Array, alpha: float, task: Task
) -> int:
    """Return the highest count whose null hypothesis is rejected, or 0 if there is none.

    This is the paper's fixed-sequence testing with multiple starts. `attainable_counts` [rows + 1]
    maps each count to the highest count, not above it, that a threshold can accept.
    """
    row_count = len(attainable_counts) - 1
    start_counts = _select_start_counts(row_count, alpha, task)
    level = DELTA / len(start_counts)  # the Bonferroni correction over the sequences
    candidate_counts = np.append(_compute_critical_counts(row_count, alpha, level), row_count)
    certified_count = 0
    for start_count in start_counts:
        sequence = attainable_counts[candidate_counts[candidate_counts >= start_count]]
        p_values = compute_p_values(loss_curve(sequence), sequence, alpha, task)
        is_rejected = np.logical_and.accumulate(p_values <= level)
        certified_count = max(certified_count, sequence[is_rejected].max(initial=0))
    return int(certified_count)


def _select_start_counts(row_count: int, alpha: float, task: Task) -> list[int]:
    """Return the count at which each sequence starts, in ascending order."""
    counts = _compute_critical_counts(row_count, alpha, DELTA)
    assumed_loss_sums = _START_RISK_FRACTIONS[task] * alpha * counts
    is_feasible = compute_p_values(assumed_loss_sums, counts, alpha, task) <= DELTA
    start_counts = [min(counts[is_feasible], default=max(counts, default=row_count))]
    while 0 < start_counts[-1] * _START_RATIO <= row_count:
        start_counts.append(start_counts[-1] * _START_RATIO)
    return start_counts


def _compute_critical_counts(row_count: int, alpha: float, level: float) -> Array:
    """For k = 0, 1, ..., return the lowest n with P(Binomial(n, alpha) <= k) <= `level`.

    Counts above `row_count` are omitted. A count between two of these tolerates no more errors
    than the lower one, so testing it would mostly add opportunities to stop the sequence.
    """
    error_counts = np.arange(int(row_count * alpha) + 1)
    counts: Array = (nbinom.isf(level, error_counts + 1, alpha) + error_counts + 1).astype(int)
    return counts[: np.searchsorted(counts, row_count, "right")]


def _build_loss_curve(cumulative_losses: Array, scale: float = 1) -> _LossCurve:
    """Interpolate `cumulative_losses` [rows + 1] as if there were `scale` times as many rows."""
    observed_counts = np.arange(len(cumulative_losses))
    return lambda counts: scale * np.interp(counts / scale, observed_counts, cumulative_losses)


def _estimate_required_scale(cumulative_losses: Array, alpha: float, task: Task) -> float | None:
    """Return the multiple of the row count that would certify `alpha` at the observed losses.

    This is an extrapolation without a guarantee. It is None if no scale in the grid suffices.
    """
    row_count = len(cumulative_losses) - 1

    def is_sufficient(scale: float) -> bool:
        loss_curve = _build_loss_curve(cumulative_losses, scale)
        counts = np.arange(int(scale * row_count) + 1)
        certified_count = _run_fixed_sequence_tests(loss_curve, counts, alpha, task)
        return certified_count >= scale * _MIN_OBSERVED_ROWS

    scales: list[float] = _SCALE_GRID[_SCALE_GRID * row_count <= _MAX_EXTRAPOLATED_ROWS].tolist()
    index = bisect_left(scales, True, key=is_sufficient)
    return scales[index] if index < len(scales) else None
