"""A log likelihood, to second order."""

from typing import NamedTuple

from constrained_gp.spline import AnyArray


class Quadratic(NamedTuple):
    centre: AnyArray
    gradient: AnyArray
    curvature: AnyArray  # minus the second derivative

    def at(self, points: AnyArray) -> AnyArray:
        """Return its value at points along the last axis, less that at the centre."""
        offsets = points - self.centre
        return ((self.gradient - offsets @ self.curvature / 2) * offsets).sum(-1)
