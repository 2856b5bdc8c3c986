"""A quadratic spline as one polynomial for each cell, which suits slopes, integrals and unknown x."""

from typing import NamedTuple

import numpy as np

from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import Tensor, look_up, namespace


class Polynomials(NamedTuple):
    """The last axis of each tensor is that of the cells. One axis before it may hold a batch of curves."""

    breaks: np.ndarray  # between the cells
    origins: np.ndarray  # where each cell has the following
    area: Tensor
    value: Tensor
    slope: Tensor
    curvature: Tensor

    @staticmethod
    def of(knots: np.ndarray, control_points: Tensor) -> "Polynomials":
        """The spline between its outer knots, with its area measured from the first."""
        xp, widths = namespace(control_points), np.diff(knots)
        slopes = xp.diff(control_points) / spline.knot_areas_at(knots)
        slope, curvature = slopes[..., :-1], xp.diff(slopes) / widths
        value = control_points[..., 1:-1] - slope * widths / 2
        areas = widths * (value + widths * (slope / 2 + widths * curvature / 6))
        return Polynomials(knots[1:-1], knots[:-1], xp.cumsum(areas, -1) - areas, value, slope, curvature)

    def between(self, left: "Polynomials", right: "Polynomials", end: float) -> "Polynomials":
        """Add what lies before the first knot and after the `end`, each given in the distance from there."""
        xp, start = namespace(self.value), self.origins[0]
        total = _horner([part[..., -1:] for part in self[2:]], end - self.origins[-1])
        breaks = np.r_[start - left.breaks[::-1], start, self.breaks, end, end + right.breaks]
        origins = np.r_[start - left.origins[::-1], self.origins, end + right.origins]
        mirrored = [sign * part[..., ::-1] for sign, part in zip((-1, 1, -1, 1), left[2:], strict=True)]
        parts = zip(mirrored, self[2:], right._replace(area=total + right.area)[2:], strict=True)
        return Polynomials(breaks, origins, *(xp.concatenate(three, -1) for three in parts))

    def then_straight(self, end: float) -> "Polynomials":
        """Add a line from the `end` on."""
        xp, last = namespace(self.value), [part[..., -1:] for part in self[2:]]
        line = [*(_horner(last[order:], end - self.origins[-1]) for order in range(3)), 0 * last[0]]
        parts = (xp.concatenate(pair, -1) for pair in zip(self[2:], line, strict=True))
        return Polynomials(np.r_[self.breaks, end], np.r_[self.origins, end], *parts)

    def at(self, x: Tensor, derivative: int, member: Tensor | None = None) -> Tensor:
        """Return a derivative at x, or for -1 the area. A batch gives a last axis, unless `member` picks."""
        if isinstance(x, np.ndarray):
            cell = np.asarray(np.searchsorted(self.breaks, x, "right"))
        else:
            cell = (x[..., None] >= self.breaks).sum(-1)
        offset, parts = x - look_up(namespace(x).asarray(self.origins), cell), self[3 + derivative :]
        if member is not None:
            return _horner(
                [look_up(part.ravel(), member * len(self.origins) + cell) for part in parts], offset
            )
        if self.value.ndim == 1:
            return _horner([look_up(part, cell) for part in parts], offset)
        return _horner([part.T[cell] for part in parts], offset[..., None])


def _horner(derivatives: list[Tensor], offset: Tensor | float) -> Tensor:
    """Sum a Taylor series."""
    total = derivatives[-1]
    for order in range(len(derivatives) - 1, 0, -1):
        total = derivatives[order - 1] + total * (offset / order)
    return total
