"""Bounds and known points, built into a curve without truncating its prior.

A spline stays within the range of its control points, so bounds on those hold at every x.
"""

import math
import numbers
from typing import NamedTuple, TypeAlias, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from constrained_gp.data import checks
from constrained_gp.models.spans import Spans
from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import Tensor

# A curve bends into a bound over about this much of its height.
_ROUNDING = 0.1
OPEN = (-math.inf, math.inf)


Place = TypeVar("Place")
Bounds: TypeAlias = tuple[float | None, float | None]


class Limits(NamedTuple):
    """None marks what is absent."""

    low: Array | float | None = None
    high: Array | float | None = None
    pin: Tensor | None = None  # weights on the control points that give the curve at the known point
    pinned: float = 0.0  # its value there
    spans: Spans | None = None  # to any later known points

    def in_units_of(self, scale: Array | float) -> "Limits":
        low, high = (None if bound is None else bound / scale for bound in (self.low, self.high))
        return Limits(low, high)

    def above(self, values: Array) -> Array:
        """``max(values, low)``, with its corner rounded."""
        if self.low is None:
            return values
        width = _ROUNDING if self.high is None else jnp.minimum(_ROUNDING, (self.high - self.low) / 8)
        rounded = self.low + jnp.maximum(values - self.low + width, 0) ** 2 / (4 * width)
        return jnp.where(values > self.low + width, values, rounded)

    def below(self, values: Array) -> Array:
        """Likewise ``min(values, high)``."""
        low, high = (None if bound is None else -bound for bound in (self.high, self.low))
        return -Limits(low, high).above(-values)

    def through_pin(self, points: Array) -> Array:
        """Shift the curve through its known point, and shrink it about that point if it nears a bound."""
        away = points - jnp.dot(jnp.asarray(self.pin), points)
        sides = ((self.low, away.min()), (self.high, away.max()))
        used = sum((reach / (bound - self.pinned)) ** 2 for bound, reach in sides if bound is not None)
        # Nearly 1 / max(1, share of the room that is used), and never more. Capped against overflow.
        shrink = jnp.where(used > 1e4, jnp.sqrt(used + 1), (1 + jnp.minimum(used, 1e4) ** 4) ** 0.125)
        return self.pinned + away / shrink


def read_bounds(bounds: Bounds | None) -> tuple[float, float]:
    """Return the two bounds, infinite where a side is open."""
    ends = (None, None) if bounds is None else bounds
    if np.array(ends, object).shape != (2,) or not all(
        end is None or isinstance(end, numbers.Real) for end in ends
    ):
        raise ValueError(f"bounds must be (low, high), with None for an open side, got {bounds!r}.")
    low, high = (far if end is None else float(end) for end, far in zip(ends, OPEN, strict=True))
    if not low < high:
        raise ValueError(f"The bounds contradict each other: low is {low} and high is {high}.")
    return low, high


def check_point(through: tuple[Place, float], bounds: tuple[float, float]) -> tuple[Place, float]:
    """Return the known point's x, and its y, which must lie within the bounds."""
    if np.array(through, object).shape != (2,):
        raise ValueError(f"through must be one point (x, y), got {through!r}.")
    if not bounds[0] <= checks.check_number("The y of through", through[1]) <= bounds[1]:
        raise ValueError(f"through={through!r} contradicts bounds={bounds}.")
    return through[0], float(through[1])


def place_limits(
    direction: int, knots: np.ndarray, low: float, high: float, through: tuple[float, float] | None
) -> Limits:
    """Return the limits of a curve on `knots`, given on the scale of its control points."""
    pin, pinned = None, 0.0
    if through is not None:
        x, pinned = through
        if not knots[0] <= x <= knots[-1]:
            raise ValueError("through lies outside the domain. Pass a `domain` that covers it.")
        pin = spline.design_matrix(spline.locate(np.array(x), knots), len(knots))
        # A monotone curve pinned at an end cannot pass a bound on that side.
        leaves = direction * (int(x == knots[0]) - int(x == knots[-1]))
        low, high = -math.inf if leaves > 0 else low, math.inf if leaves < 0 else high
        if pinned in (low, high):
            raise ValueError(
                "through lies on one of the bounds. That needs an increasing or decreasing curve that "
                "leaves the bound from an end of the domain. Move the point, or open that side."
            )
    return Limits(low if low > -math.inf else None, high if high < math.inf else None, pin, pinned)


def place_points(direction: int, knots: np.ndarray, low: float, high: float, points: np.ndarray) -> Limits:
    """As `place_limits`, for any number of known points: rows (x, y), with x increasing."""
    if len(points) < 2:
        return place_limits(direction, knots, low, high, tuple(points[0]) if len(points) else None)
    if points[-1, 0] > knots[-1]:
        raise ValueError("through lies outside the domain. Pass a `domain` that covers it.")
    # Bending the curve into a bound would take it off its points.
    at_ends = (points[[0, -1], 0] == knots[[0, -1]])[:: direction or 1] & bool(direction)
    if np.any(np.isfinite([low, high]) & ~at_ends):
        raise ValueError(
            "With several points in through, a bound needs a monotone curve, and a point at the end of the "
            "domain that is nearest to that bound. Open that side, or add such a point."
        )
    return place_limits(direction, knots, *OPEN, tuple(points[0]))._replace(
        spans=Spans.between(points, knots)
    )
