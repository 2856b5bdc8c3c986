"""The probability that a normal vector lies in a box."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from constrained_gp.distributions import tilting

# Independent scramblings of the points; their spread gives the standard error.
REPLICATES = 8


@functools.partial(jax.jit, static_argnames="num_points")
def log_box_probability(cov: Array, low: Array, high: Array, num_points: int) -> tuple[Array, Array]:
    """Return log P(low <= X <= high) for X ~ N(0, cov), and its standard error.

    The quasi-random points are fixed, so the estimate is a deterministic function of its arguments.
    """
    proposal = tilting.proposal(cov, low, high)
    points, scrambles = _sobol_points(len(low), max(num_points // REPLICATES, 1))

    def estimate(scramble: Array) -> Array:
        levels = (((points ^ scramble[:, None]) >> 9).astype(cov.dtype) + 0.5) / 2**23
        return logsumexp(tilting.transform(proposal, levels)[1]) - math.log(levels.shape[1])

    estimates = jax.lax.map(estimate, jnp.asarray(scrambles))
    pooled = logsumexp(estimates) - math.log(REPLICATES)
    return pooled, jnp.std(jnp.exp(estimates - pooled), ddof=1) / math.sqrt(REPLICATES)


@functools.lru_cache(maxsize=8)
def _sobol_points(dimension: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return at least `count` Sobol points as 32-bit integers, and a digital shift for each replicate."""
    from scipy.stats import qmc  # slow to import

    rng = np.random.default_rng(0)
    points = qmc.Sobol(dimension, rng=rng).random_base2(math.ceil(math.log2(count)))
    shifts = rng.integers(2**32, size=(REPLICATES, dimension), dtype=np.uint32)
    return (points.T * 2**32).astype(np.uint32), shifts
