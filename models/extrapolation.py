"""A curve past the ends of its domain, in programs and in results alike."""

import math

import numpy as np
from jax import Array, lax

from constrained_gp.models.shapes import Shape
from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import Tensor, Values, namespace


def extend(
    shape: Shape,
    bounds: tuple[float, float],
    sites: Values,
    side: Array | int,
    steps: np.ndarray,
    coef: Tensor,
) -> Tensor:
    """Return the control points past one end, of a spline in the distance from it.

    The prior has given `coef` after each of the `steps`. The left `side` is 0, and the right one is 1.
    """
    xp, points, outwards = namespace(coef), sites["control_points"], 2 * side - 1
    start, inner = (xp.where(side, points[..., -1 - at, None], points[..., at, None]) for at in (0, 1))
    reach, slope = np.append(0, np.cumsum(steps)), 2 * (points.shape[-1] - 2) * outwards * (start - inner)
    slopes = shape.extrapolate(slope, coef, side + outwards * reach, sites)
    rises = outwards * xp.concatenate([slope, slopes], -1) * spline.knot_areas_at(reach)
    # A bound holds out here too, unless that would break the shape.
    low, high = kept_bounds(shape, bounds)
    points = xp.clip(xp.concatenate([start, start + xp.cumsum(rises, -1)], -1), low, high)
    # A draw that is heading for a bound must not go on straight through it.
    before, last = points[..., -2:-1], points[..., -1:]
    last = xp.where(xp.where(last > before, high < math.inf, low > -math.inf), before, last)
    return xp.concatenate([points[..., :-1], last], -1)


def knots_past(knots: np.ndarray, side: int, steps: np.ndarray) -> np.ndarray:
    """Return the knots of that spline. They go on at the spacing that `knots` end with."""
    return np.diff(knots)[-side] * (len(knots) - 1) * np.append(0, np.cumsum(steps))


def kept_bounds(shape: Shape, bounds: tuple[float, float]) -> tuple[float, float]:
    """Return those that can hold at every x."""
    return -math.inf if shape.curvature < 0 else bounds[0], math.inf if shape.curvature > 0 else bounds[1]


class Innovations:
    """Hands out a site's standard normals where results would use a random generator."""

    def __init__(self, normals: Array) -> None:
        self._left = normals

    def standard_normal(self, size: tuple[int, ...], /) -> Array:
        if (count := math.prod(size)) > len(self._left):
            raise ValueError("In a program, a prior's extrapolate can take only two draws for each step.")
        taken, self._left = self._left[:count], self._left[count:]
        return taken.reshape(size)

    def standard_cauchy(self, size: tuple[int, ...], /) -> Array:
        return lax.tan(np.pi / 2 * (1 - 1e-6) * lax.erf(self.standard_normal(size) / math.sqrt(2)))
