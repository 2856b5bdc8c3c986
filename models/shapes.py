"""The shapes by name. A shape turns non-negative coefficients into a spline's control points."""

from typing import NamedTuple

from constrained_gp.spline import AnyArray, knot_areas


class Monotone(NamedTuple):
    """`coef[j]` is the size of the slope at knot j, with the knots laid out evenly on [0, 1]."""

    direction: int

    def control_points(self, coef: AnyArray) -> AnyArray:
        """Return the control points of the curve that starts at zero."""
        xp = coef.__array_namespace__()
        steps = coef * (self.direction * knot_areas(coef.shape[-1]))
        return xp.cumulative_sum(steps, axis=-1, include_initial=True)


SHAPES = {"increasing": Monotone(1), "decreasing": Monotone(-1)}
