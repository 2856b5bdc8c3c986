"""A quadratic spline as one polynomial for each cell, which suits slopes, integrals and unknown x."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from constrained_gp._xla.hardware import full_precision
from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import Tensor, look_up, namespace


class Polynomials(NamedTuple):
    """One spline, or a batch of them along a last axis."""

    breaks: np.ndarray  # between the cells
    origins: np.ndarray  # of each cell's polynomial
    table: Tensor  # for each cell: the area since the first knot, the value, the slope and the curvature

    @staticmethod
    def basis(knots: np.ndarray, *outer: np.ndarray) -> "Polynomials":
        """Return the splines that a curve's first value, and each step between its control points, multiply.

        Given `outer` knots in the distance from each end, the steps there follow. Past them it is straight.
        """
        ends = np.cumsum([1, len(knots), *map(len, outer)])
        first, *steps = np.split(np.eye(ends[-1]), ends[:-1])
        table = _table(knots, first, steps[0])
        if not outer:
            return Polynomials(knots[1:-1], knots[:-1], table[:-1])
        left = _table(outer[0], first, steps[1])[::-1] * np.array([-1, 1, -1, 1])[:, None]
        right = _table(outer[1], table[-1, 1], steps[2])
        right[:, 0] += table[-1, 0]
        before, after = knots[0] - outer[0][::-1], knots[-1] + outer[1]
        tables = np.concatenate([left, table[:-1], right])
        return Polynomials(np.r_[before, knots[1:-1], after], np.r_[before, knots[:-1], after], tables)

    def weighted(self, weights: Array) -> "Polynomials":
        """Return the sum of a basis times `weights`, or one for each of their rows."""
        table = jnp.dot(self.table.reshape(-1, weights.shape[-1]), weights.T, precision=full_precision())
        return self._replace(table=table.reshape(-1, 4, *weights.shape[:-1]))

    def at(self, x: Tensor, derivative: int, member: Tensor | None = None) -> Tensor:
        """Return a derivative at x, or for -1 the area. A batch gives a last axis, unless `member` picks."""
        is_known = isinstance(x, np.ndarray)
        cell = (
            np.asarray(np.searchsorted(self.breaks, x, "right"))
            if is_known
            else (x[..., None] >= self.breaks).sum(-1)
        )
        table, xp = self.table[:, 1 + derivative :], namespace(self.table)
        offset = x - namespace(x).asarray(self.origins)[cell]
        if table.ndim == 2:
            return _horner([look_up(column, cell) for column in table.T], offset)
        if member is None:
            return _horner(list(xp.moveaxis(table[cell], -2, 0)), offset[..., None])
        return _horner(list(xp.moveaxis(table[cell, :, member], -1, 0)), offset)


def _table(knots: np.ndarray, first: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return a row for each knot. That of the last is a straight line."""
    widths, slope = np.diff(knots)[:, None], steps / spline.knot_areas_at(knots)[:, None]
    curvature = np.diff(slope, axis=0) / widths
    value = first + np.cumsum(np.pad(widths * (slope[:-1] + slope[1:]) / 2, ((1, 0), (0, 0))), 0)
    areas = widths * (value[:-1] + widths * (slope[:-1] / 2 + widths * curvature / 6))
    area = np.cumsum(np.pad(areas, ((1, 0), (0, 0))), 0)
    return np.stack([area, value, slope, np.pad(curvature, ((0, 1), (0, 0)))], 1)


def _horner(derivatives: list[Tensor], offset: Tensor) -> Tensor:
    """Sum a Taylor series."""
    total = derivatives[-1]
    for order in range(len(derivatives) - 1, 0, -1):
        total = derivatives[order - 1] + total * (offset / order)
    return total
