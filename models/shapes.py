"""The shapes by name. A shape turns non-negative coefficients into a spline's control points."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from constrained_gp.spline import knot_areas


class Monotone(NamedTuple):
    """`coef[j]` is the size of the slope at knot j, with the knots laid out evenly on [0, 1]."""

    direction: int

    def control_points(self, coef: Array) -> Array:
        """Return the control points of the curve that starts at zero."""
        return lax.cumsum(jnp.pad(coef * (self.direction * knot_areas(len(coef))), (1, 0)))


SHAPES = {"increasing": Monotone(1), "decreasing": Monotone(-1)}
