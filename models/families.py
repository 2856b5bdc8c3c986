"""Families: the law of the response about the curve, on data reduced as far as the law allows."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from constrained_gp import spline
from constrained_gp.spline import AnyArray


class CellStatistics(NamedTuple):
    """All that a Gaussian likelihood needs of the rows, however many: a banded Gram matrix, by knot cell."""

    count: AnyArray
    mean: AnyArray  # of y; the rest is measured from it, which avoids cancellation
    squares: AnyArray
    cross: AnyArray  # (3, cells): the design's three terms against y
    gram: AnyArray  # (3, 3, cells)

    def centre(self) -> np.ndarray:
        """Return the weights on the control points that give the curve's mean over the rows."""
        count, before, after = self.gram[0] / self.count.sum()
        return np.pad(-before, (0, 2)) + np.pad(count + before - after, 1) + np.pad(after, (2, 0))

    def log_likelihood(self, control_points: Array, log_noise: Array) -> Array:
        """Return the Gaussian log likelihood, given the log of the noise's size in each cell."""
        middle, before, after = spline.cell_terms(control_points)
        terms = (middle - self.mean, before, after)
        squares = self.squares
        for row, term in enumerate(terms):
            earlier = sum(self.gram[row, column] * terms[column] for column in range(row))
            squares = squares + term * (self.gram[row, row] * term + 2 * (earlier - self.cross[row]))
        return -jnp.sum(
            self.count * (log_noise + math.log(2 * math.pi) / 2) + squares * jnp.exp(-2 * log_noise) / 2
        )


def reduce_rows(design: spline.Design, y: np.ndarray, num_knots: int) -> CellStatistics:
    """Reduce rows to statistics."""

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(design.cell, values, minlength=num_knots - 1)

    terms = (np.ones_like(y), design.before, design.after)
    count = total(terms[0])
    mean = total(y) / np.maximum(count, 1)
    residual = y - mean[design.cell]
    cross = np.array([total(term * residual) for term in terms])
    gram = np.array([[total(row * column) for column in terms] for row in terms])
    return CellStatistics(count, mean, total(residual**2), cross, gram)
