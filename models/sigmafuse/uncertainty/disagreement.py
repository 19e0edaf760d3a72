"""Measures the conflict between two modalities' separate predictions.

Disagreement is the posterior probability, by Bayes' rule, that the two inputs describe different
samples. A prediction that equals the base rates has a likelihood ratio of 1, and so conflicts with
no other prediction.
"""

import numpy as np

from sigmafuse.core.arrays import Array
from sigmafuse.core.results import Task

CONFLICT_THRESHOLD = 0.5
_MISMATCH_PRIOR_ODDS = 1 / 9
_EPSILON = 1e-9


def compute_disagreement(first: Array, second: Array, base_rates: Array, task: Task) -> Array:
    """Return the disagreement [rows], from 0 to 1.

    `first` and `second` are probabilities [rows, labels], and `base_rates` is [labels].
    """
    base_rates = base_rates.clip(_EPSILON, 1 - _EPSILON)
    positive_terms = first * second / base_rates
    if task == "multi-label":
        negative_terms = (1 - first) * (1 - second) / (1 - base_rates)
        log_likelihood_ratio = np.log(positive_terms + negative_terms + _EPSILON).sum(1)
    else:
        log_likelihood_ratio = np.log(positive_terms.sum(1) + _EPSILON)
    match_log_odds = log_likelihood_ratio - np.log(_MISMATCH_PRIOR_ODDS)
    mismatch_probability: Array = np.exp(-np.logaddexp(0, match_log_odds))
    return mismatch_probability
