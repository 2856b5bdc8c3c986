"""Rank-normalised R-hat and bulk effective sample size, without the cost of importing ArviZ.

Reference: Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Rank-normalization, folding, and
localization: an improved R-hat for assessing convergence of MCMC.
"""

import numpy as np
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

MIN_ESS = 400


def ess_and_r_hat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both for each quantity in `draws` (chain, draw, quantity); NaN with under four draws."""
    half = draws.shape[1] // 2
    if half < 2:
        return np.full(draws.shape[2], np.nan), np.full(draws.shape[2], np.nan)
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    # Sorting is several times faster along a contiguous last axis.
    flat = np.ascontiguousarray(split.reshape(-1, split.shape[2]).T)
    folded = np.abs(flat - np.median(flat, 1, keepdims=True))
    bulk, tails = (_normal_scores(values).T.reshape(split.shape) for values in (flat, folded))
    with np.errstate(invalid="ignore", divide="ignore"):
        return effective_sample_size(bulk), np.maximum(gelman_rubin(bulk), gelman_rubin(tails))


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Replace each row by the normal quantiles of its ranks. Tied values share their middle rank."""
    count = values.shape[1]
    by_twice_rank = ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))
    scores = np.empty(values.shape)
    for row, order, out in zip(values, np.argsort(values, 1), scores, strict=True):
        edges = np.flatnonzero(np.diff(row[order], prepend=-np.inf, append=np.inf))
        out[order] = np.repeat(by_twice_rank[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores
