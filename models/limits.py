"""Bounds and a known point, built into a curve without truncating its prior.

A spline stays within the range of its control points, so bounds on those hold at every x.
"""

import math
import numbers
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from constrained_gp import spline
from constrained_gp.models.shapes import Shape, Sigmoid
from constrained_gp.spline import AnyArray

# A curve bends into a bound over about this much of its height.
_ROUNDING = 0.1


class Limits(NamedTuple):
    """None marks what is absent."""

    low: AnyArray = None
    high: AnyArray = None
    pin: AnyArray = None  # weights on the control points that give the curve at the known point
    pinned: AnyArray = None  # its value there


def read_bounds(bounds: Any) -> tuple[float, float]:
    """Return the two bounds, infinite where a side is open."""
    ends: Any = (None, None) if bounds is None else bounds
    if np.shape(ends) != (2,) or not all(end is None or isinstance(end, numbers.Real) for end in ends):
        raise ValueError(f"bounds must be (low, high), with None for an open side, got {bounds!r}.")
    low, high = (
        far if end is None else float(end) for end, far in zip(ends, (-math.inf, math.inf), strict=True)
    )
    if not low < high:
        raise ValueError(f"The bounds contradict each other: low is {low} and high is {high}.")
    return low, high


def check_point(through: Any, bounds: tuple[float, float]) -> tuple[Any, float]:
    """Return the known point's x, and its y, which must lie within the bounds."""
    if np.shape(through) != (2,) or not isinstance(through[1], numbers.Real) or not math.isfinite(through[1]):
        raise ValueError(f"through must be one finite point (x, y), got {through!r}.")
    if not bounds[0] <= float(through[1]) <= bounds[1]:
        raise ValueError(f"through={through!r} contradicts bounds={bounds}.")
    return through[0], float(through[1])


def place_limits(
    shape: Shape, knots: np.ndarray, low: float, high: float, through: tuple[float, float] | None
) -> Limits:
    """Return the limits of a curve on `knots`, given on the scale of its control points."""
    pin = pinned = None
    if through is not None:
        x, pinned = through
        if not knots[0] <= x <= knots[-1]:
            raise ValueError("through lies outside the domain. Pass a `domain` that covers it.")
        pin = spline.design_matrix(spline.locate(np.array(x), knots), len(knots))
        # A monotone curve pinned at an end cannot pass a bound on that side.
        leaves = shape.direction * (int(x == knots[0]) - int(x == knots[-1]))
        low, high = -math.inf if leaves > 0 else low, math.inf if leaves < 0 else high
        if pinned in (low, high):
            raise ValueError(
                "through lies on one of the bounds. That needs an increasing or decreasing curve that "
                "leaves the bound from an end of the domain. Move the point, or open that side."
            )
    return Limits(low if low > -math.inf else None, high if high < math.inf else None, pin, pinned)


def through_pin(points: Array, limits: Limits) -> Array:
    """Shift the curve through its known point, and shrink it about that point if it nears a bound."""
    away = points - limits.pin @ points
    sides = ((limits.low, away.min()), (limits.high, away.max()))
    used = sum((reach / (bound - limits.pinned)) ** 2 for bound, reach in sides if bound is not None)
    # Nearly 1 / max(1, share of the room that is used), and never more. Capped against overflow.
    return limits.pinned + away / jnp.where(
        used > 1e4, jnp.sqrt(used + 1), (1 + jnp.minimum(used, 1e4) ** 4) ** 0.125
    )


def within_bounds(shape: Shape, points: Array, low: AnyArray, high: AnyArray) -> Array:
    """Bring control points within the bounds, in a way that keeps the shape."""
    if low is None and high is None:
        return points
    width = _ROUNDING if low is None or high is None else jnp.minimum(_ROUNDING, (high - low) / 8)
    if isinstance(shape, Sigmoid):
        ends = jnp.stack([points[0], points[-1]])
        first, last = _below(_above(ends, low, width), high, width)
        rise = ends[1] - ends[0]
        return first + (points - ends[0]) * ((last - first) / jnp.where(rise == 0, 1, rise))
    # Cutting off the top of a convex curve would bend it the wrong way, so it is lowered whole.
    if shape.bend > 0:
        top = jnp.maximum(points[0], points[-1])
        return _above(points + (_below(top, high, width) - top), low, width)
    if shape.bend < 0:
        bottom = jnp.minimum(points[0], points[-1])
        return _below(points + (_above(bottom, low, width) - bottom), high, width)
    return _below(_above(points, low, width), high, width)


def _above(values: Array, bound: AnyArray, width: AnyArray) -> Array:
    """``max(values, bound)``, with its corner rounded."""
    if bound is None:
        return values
    return jnp.where(
        values > bound + width, values, bound + jnp.maximum(values - bound + width, 0) ** 2 / (4 * width)
    )


def _below(values: Array, bound: AnyArray, width: AnyArray) -> Array:
    return values if bound is None else -_above(-values, -bound, width)
