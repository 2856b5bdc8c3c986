"""Tail probabilities from a density, where JAX cannot differentiate the distribution function twice."""

from collections.abc import Callable

import numpy as np

from constrained_gp.numerics.arrays import Tensor, namespace

# A double-exponential rule for (0, infinity), which suits tails from normal to Cauchy.
_STEP = 0.2
_GRID = np.arange(-14, 15) * _STEP
_NODES = np.exp(np.pi / 2 * np.sinh(_GRID))
_WEIGHTS = _STEP * np.pi / 2 * np.cosh(_GRID) * _NODES


def log_tail(log_density: Callable[[Tensor], Tensor], limit: Tensor, side: Tensor) -> Tensor:
    """Return the log of the mass above `limit` where `side` is 1, and below it where it is -1.

    The law has one mode, near 0, and a scale near 1. Its points come along a new first axis.
    """
    xp = namespace(limit)
    outwards, shape = xp.where(limit > 0, 1.0, -1.0), (-1,) + (1,) * limit.ndim
    top, next_one = log_density(xp.stack([limit, limit + outwards]))
    # How far the density takes to fall by a factor of e, which is far in a heavy tail.
    reach = 1 / xp.maximum(top - next_one, 1e-12)
    logs = log_density(limit + outwards * reach * _NODES.reshape(shape))
    far = top + xp.log(reach * xp.sum(_WEIGHTS.reshape(shape) * xp.exp(logs - top), 0))
    return xp.where(outwards == side, far, xp.log1p(-xp.exp(far)))
