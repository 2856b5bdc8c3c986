"""Comparisons that allow for Monte Carlo error, and for nothing else."""

from typing import NamedTuple

import numpy as np

# A correct sampler passes a comparison of 30 moments about 999 times in 1,000.
LIMIT = 4.5


class Estimate(NamedTuple):
    """Means and standard deviations, stacked, with their standard errors."""

    value: np.ndarray
    error: np.ndarray


def _estimate(values, weights, error_of):
    mean = weights @ values
    squares = (values - mean) ** 2
    sd = np.sqrt(weights @ squares)
    return Estimate(np.stack([mean, sd]), np.stack([error_of(values), error_of(squares) / (2 * sd)]))


def from_weighted(values, log_weights=None):
    """Summarise independent draws (draw, quantity), with importance weights if given."""
    weights = np.ones(len(values)) if log_weights is None else np.exp(log_weights - log_weights.max())
    weights = weights / weights.sum()
    assert 1 / (weights @ weights) > 1000, "too few effective draws to serve as an oracle"
    return _estimate(values, weights, lambda v: np.sqrt(weights**2 @ (v - weights @ v) ** 2))


def from_chains(values, batches=48):
    """Summarise chains (chain, draw, quantity) by batch means."""
    flat = np.asarray(values, float).reshape(-1, values.shape[-1])

    def error_of(v):
        return np.std([batch.mean(0) for batch in np.array_split(v, batches)], 0, ddof=1) / np.sqrt(batches)

    return _estimate(flat, np.full(len(flat), 1 / len(flat)), error_of)


def z_scores(first, second):
    return np.abs(first.value - second.value) / np.hypot(first.error, second.error)


def assert_agree(first, second, resolution=0.08):
    """Assert agreement, and that the errors are small enough for that to mean something."""
    assert np.max(z_scores(first, second)) < LIMIT, z_scores(first, second).round(1)
    assert np.max(np.hypot(first.error, second.error)[0] / first.value[1]) < resolution
