"""Rows of data in forms whose array shapes repeat, so that refits compile nothing."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from constrained_gp import spline
from constrained_gp.models.composer import DENSE_LIMIT, values_at
from constrained_gp.spline import AnyArray


class CellStatistics(NamedTuple):
    """All that a Gaussian likelihood needs of the rows, however many: a banded Gram matrix, by knot cell."""

    count: AnyArray
    mean: AnyArray  # of y; the rest is measured from it, which avoids cancellation
    squares: AnyArray
    cross: AnyArray  # (3, cells): the design's three terms against y
    gram: AnyArray  # (3, 3, cells)

    def squared_residuals(self, control_points: Array) -> Array:
        """Return each cell's sum of squared residuals."""
        middle, before, after = spline.cell_terms(control_points)
        terms = (middle - self.mean, before, after)
        squares = self.squares
        for row, term in enumerate(terms):
            earlier = sum(self.gram[row, column] * terms[column] for column in range(row))
            squares = squares + term * (self.gram[row, row] * term + 2 * (earlier - self.cross[row]))
        return squares


def cell_statistics(design: spline.Design, y: np.ndarray, num_knots: int) -> CellStatistics:
    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(design.cell, values, minlength=num_knots - 1)

    terms = (np.ones_like(y), design.before, design.after)
    count = total(terms[0])
    mean = total(y) / np.maximum(count, 1)
    residual = y - mean[design.cell]
    cross = np.array([total(term * residual) for term in terms])
    gram = np.array([[total(row * column) for column in terms] for row in terms])
    return CellStatistics(count, mean, total(residual**2), cross, gram)


class PaddedRows(NamedTuple):
    """The rows themselves, filled up to one of a few lengths with rows of zero weight."""

    design: spline.Design
    y: AnyArray
    weight: AnyArray
    count: AnyArray  # of real rows in each knot cell

    def values(self, control_points: Array) -> Array:
        return values_at(control_points, self.design)

    def by_cell(self, values: Array) -> Array:
        """Give each row the value of its knot cell."""
        if self.y.size * len(values) <= DENSE_LIMIT:
            return (self.design.cell[:, None] == jnp.arange(len(values))) @ values
        return values[self.design.cell]


def padded_rows(design: spline.Design, y: np.ndarray, num_knots: int) -> PaddedRows:
    size = max(64, 2 ** math.ceil(math.log2(len(y))))
    size = size * 3 // 4 if 64 < len(y) <= size * 3 // 4 else size

    def pad(values: np.ndarray) -> np.ndarray:
        return np.pad(values, (0, size - len(y)))

    count = np.bincount(design.cell, minlength=num_knots - 1).astype(float)
    return PaddedRows(spline.Design(*map(pad, design)), pad(y), pad(np.ones_like(y)), count)
