"""Several known points, which fix the curve's rise over each span between two of them.

A factor draws the prior's own rises near those. A small change that keeps the shape then makes them exact.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import Tensor

# The prior's rise may miss by this share of the known one, and this much more.
_SHARE, _SLACK = 0.1, 0.02
# A slope this small keeps a flat span from dividing by zero.
_LEAST_SLOPE = 1e-6


class Spans(NamedTuple):
    """The matrices are (span, step), for the steps between control points."""

    rises: Tensor
    weights: Tensor  # how much of each step falls in each span
    touched: Tensor  # whether any does. Steps outside all spans go with the nearest.
    line: Tensor  # the steps of a slope of 1

    @staticmethod
    def between(points: np.ndarray, knots: np.ndarray) -> "Spans":
        """`points` holds rows (x, y), with x increasing."""
        pins = spline.design_matrix(spline.locate(points[:, 0], knots), len(knots))
        weights = np.diff(np.cumsum(pins[:, :0:-1], 1)[:, ::-1], axis=0)
        touched = weights > 1e-9
        outside = ~touched.any(0)
        touched[0] |= outside & (knots < points[1, 0])
        touched[-1] |= outside & (knots > points[-2, 0])
        if not np.all(weights @ (touched.sum(0) == 1) > 0.01):
            raise ValueError("Some points of through have too few knots between them. Raise num_knots.")
        line = np.asarray(spline.knot_areas_at((knots - knots[0]) / np.ptp(knots)))
        return Spans(np.diff(points[:, 1]), weights * touched, touched, line)

    def log_factor(self, steps: Array) -> Array:
        misses = (self.weights @ steps - self.rises) / (_SHARE * jnp.abs(self.rises) + _SLACK)
        return -jnp.sum(misses**2) / 2

    def met(self, steps: Array, direction: int) -> Array:
        """Return steps with the known rises: scaled by span if they have a direction, and else tilted."""
        if not direction:
            tilts = self.touched * self.line
            return steps + jnp.linalg.solve(self.weights @ tilts.T, self.rises - self.weights @ steps) @ tilts
        steps = steps + direction * _LEAST_SLOPE * self.line
        factors = (self.rises / (self.weights @ steps))[:, None]
        # A step in two spans takes the smaller factor, and each span's own steps make up the rest.
        steps, own = steps * jnp.where(self.touched, factors, jnp.inf).min(0), self.touched.sum(0) == 1
        left, total = self.rises - self.weights @ steps, self.weights @ (own * steps)
        return steps * (1 + own * ((left / jnp.where(total == 0, 1, total)) @ (1.0 * self.touched)))
