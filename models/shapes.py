"""The shapes. A shape turns a prior's coefficients into the steps between a spline's control points.

Priors see the knots evenly spaced, at positions u in [0, 1]. `knots` are their true places in [0, 1].
A `gain` makes coefficients of about 1 move the curve by about 1.
"""

import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from constrained_gp.data import checks
from constrained_gp.models.choice import Choice
from constrained_gp.models.limits import Limits
from constrained_gp.models.sites import DIRECTION, Request, Sites
from constrained_gp.numerics.arrays import Tensor, Values, namespace
from constrained_gp.numerics.spline import knot_areas, knot_areas_at


class Shape(Choice):
    """What every draw of a curve must look like. To add one, write `steps`, and set what it promises.

    Attributes:
        direction: 1 if the curve never falls, -1 if it never rises, and otherwise 0.
        curvature: 1 if it is convex, and -1 if concave.
        turn: 1 if it has one peak, and -1 if one valley.
        signed: Whether the prior's coefficients take either sign.
        is_proportional: Whether the coefficients have the curve's units, as slopes do.
    """

    direction = curvature = turn = 0
    signed, is_proportional = False, True

    @property
    def name(self) -> str:
        return next((name for name, shape in SHAPES.items() if shape == self), super().name)

    @property
    def is_monotone(self) -> bool:
        return bool(self.direction)

    def request(self, sites: Sites, num_knots: int) -> Request:
        """Say what coefficients the shape needs, and declare any sites that this takes."""
        return Request(num_knots, self.signed)

    @abstractmethod
    def steps(self, sites: Sites, coef: Array, knots: Tensor) -> Array:
        """Declare the shape's own sites, and return the step between control points at each knot."""

    def extrapolate(self, slope: Tensor, coef: Tensor, u: Tensor, sites: Values) -> Tensor:
        """Return draws of the slope at ``u[1:]``, past the end ``u[0]``. By default its `slope` holds."""
        return slope * np.ones(coef.shape)

    def bounded(self, points: Array, limits: Limits) -> Array:
        """Bring control points within the bounds, in a way that keeps the promises above."""
        # Cutting off the top of a convex curve would bend it the wrong way, so it is lowered whole.
        if self.curvature > 0:
            top = jnp.maximum(points[0], points[-1])
            return limits.above(points + (limits.below(top) - top))
        if self.curvature < 0:
            bottom = jnp.minimum(points[0], points[-1])
            return limits.below(points + (limits.above(bottom) - bottom))
        return limits.below(limits.above(points))


class Monotone(Shape):
    """`coef` is the slope's size. With no `direction`, its sign is that of a site, at equal prior odds."""

    direction: int = 0
    is_monotone = True

    def request(self, sites: Sites, num_knots: int) -> Request:
        if self.direction:
            return Request(num_knots)
        direction = sites.sample(DIRECTION, dist.Normal(), start=1.0)
        return Request(num_knots, factors=jnp.full(num_knots, jnp.where(direction < 0, -1.0, 1.0), float))

    def steps(self, sites: Sites, coef: Array, knots: Tensor) -> Array:
        return coef * ((self.direction or 1) * knot_areas(len(coef)))

    def extrapolate(self, slope: Tensor, coef: Tensor, u: Tensor, sites: Values) -> Tensor:
        return coef * (self.direction or namespace(coef).where(sites[DIRECTION] < 0, -1, 1)[..., None])


class Unconstrained(Shape):
    """`coef` is the slope."""

    signed, gain = True, 2.0

    def steps(self, sites: Sites, coef: Array, knots: Tensor) -> Array:
        return coef * (self.gain * knot_areas(len(coef)))

    def extrapolate(self, slope: Tensor, coef: Tensor, u: Tensor, sites: Values) -> Tensor:
        return self.gain * coef


class Curved(Shape):
    """`coef` is the size of the curvature, and `slope` that of the chord."""

    curvature: int = 1
    gain = 8.0

    def steps(self, sites: Sites, coef: Array, knots: Tensor) -> Array:
        u, x, areas = _middles(np.linspace(0, 1, len(coef))), _middles(knots), knot_areas_at(knots)
        # A bend between crowded knots has a short lever, so it is made as much sharper.
        slopes = _integral(coef, self.gain * self.curvature * u * (1 - u) / (x * (1 - x)))
        chord = sites.sample("slope", dist.StudentT(4.0, 0.0, 4.0 * sites.scale)) / sites.scale
        return (slopes + (chord - slopes @ areas)) * areas

    def extrapolate(self, slope: Tensor, coef: Tensor, u: Tensor, sites: Values) -> Tensor:
        slopes = slope + (self.gain * self.curvature * coef * (u[1:] - u[:-1])).cumsum(-1)
        return namespace(coef).where(self.direction * slopes < 0, 0, slopes)


class MonotoneCurved(Curved):
    """`coef[0]` is the size of the slope at the flatter end, and the rest the size of the curvature."""

    direction: int = 1
    gain = 4.0

    def request(self, sites: Sites, num_knots: int) -> Request:
        return Request(num_knots, extra=True)

    def steps(self, sites: Sites, coef: Array, knots: Tensor) -> Array:
        # Reflected, so that the flatter end comes first.
        order = self.direction * self.curvature
        u, x = _middles(np.linspace(0, 1, len(knots))), _middles(knots)
        levers = (1 - u) / (1 - x) if order > 0 else u / x
        # A sharp bend right at the flatter end would only mimic `coef[0]`, and trap chains.
        levers = levers * (1 / (1 + (0.04 / u[::order]) ** 4))
        slopes = _integral(coef[1:][::order], self.gain * levers[::order])[::order]
        return self.direction * (coef[0] + slopes) * knot_areas_at(knots)


class Turning(Shape):
    """`coef` is the slope. It changes sign at `mode`, over a stretch of about `width`."""

    turn: int = 1
    gain = 3.0

    def request(self, sites: Sites, num_knots: int) -> Request:
        # The turn may lie just outside the domain, which leaves a monotone curve.
        mode = sites.sample("mode", dist.Uniform(-0.1, 1.1), start=0.5, held=False)
        width = sites.sample("width", dist.LogNormal(-2.0, 1.0), start=0.2)
        return Request(num_knots, factors=_signs(np.linspace(0, 1, num_knots), mode, width))

    def steps(self, sites: Sites, coef: Array, knots: Tensor) -> Array:
        return coef * (self.gain * self.turn * knot_areas(len(coef)))

    def extrapolate(self, slope: Tensor, coef: Tensor, u: Tensor, sites: Values) -> Tensor:
        signs = _signs(u[1:], sites["mode"][..., None], sites["width"][..., None])
        return self.gain * self.turn * coef * signs


class Unimodal(Turning):
    """A peak, by its other name."""


class Sigmoid(Turning):
    """The log of the slope's size has a peak. A constant field gives a logistic curve."""

    turn: int = 0
    direction: int = 0
    gain, is_monotone, is_proportional = 8.0, True, False

    def steps(self, sites: Sites, coef: Array, knots: Tensor) -> Array:
        log_slopes = _integral(coef, self.gain)
        shares = jnp.exp(log_slopes - lax.stop_gradient(log_slopes.max())) * knot_areas_at(knots)
        law = dist.HalfCauchy(2.0 * sites.scale) if self.direction else dist.Cauchy(0.0, 2.0 * sites.scale)
        rise = sites.sample("rise", law) / sites.scale
        return shares * ((self.direction or 1) * rise / shares.sum())

    def extrapolate(self, slope: Tensor, coef: Tensor, u: Tensor, sites: Values) -> Tensor:
        signs = _signs(u[1:], sites["mode"][..., None], sites["width"][..., None])
        xp = namespace(coef)
        return slope * xp.exp(xp.minimum(xp.cumsum(self.gain * coef * signs * (u[1:] - u[:-1]), -1), 2))

    def bounded(self, points: Array, limits: Limits) -> Array:
        """Only the ends are moved, and the rest is scaled between them."""
        ends = jnp.stack([points[0], points[-1]])
        (first, last), rise = super().bounded(ends, limits), ends[1] - ends[0]
        return first + (points - ends[0]) * ((last - first) / jnp.where(rise == 0, 1, rise))


def _middles(knots: Tensor) -> Tensor:
    return (knots[1:] + knots[:-1]) / 2


def _integral(coef: Array, weights: Tensor | float) -> Array:
    """Integrate the line through `coef` from 0 to each knot, with a weight for each cell."""
    return lax.cumsum(jnp.pad(_middles(coef) * (weights / (len(coef) - 1)), (1, 0)))


def _signs(u: Tensor, mode: Tensor, width: Tensor) -> Any:
    """Positive before the mode and negative after it, with a size near 1 half a domain away."""
    xp = namespace(mode)
    return xp.tanh((mode - u) / width) / xp.tanh(0.5 / width)


_DIRECTIONS, _CURVATURES = {"increasing": 1, "decreasing": -1}, {"convex": 1, "concave": -1}
SHAPES: dict[str, Shape] = {
    **{name: Monotone(sign) for name, sign in (_DIRECTIONS | {"monotone": 0}).items()},
    **{name: Curved(sign) for name, sign in _CURVATURES.items()},
    **{f"{a}_{b}": MonotoneCurved(_CURVATURES[b], _DIRECTIONS[a]) for a in _DIRECTIONS for b in _CURVATURES},
    **{"unimodal": Unimodal(), "peak": Turning(1), "valley": Turning(-1), "s_shaped": Sigmoid()},
    **{f"{name}_s_shaped": Sigmoid(direction=sign) for name, sign in _DIRECTIONS.items()},
    "unconstrained": Unconstrained(),
}
ShapeLike: TypeAlias = Shape | str | tuple[str, ...]


def read_shape(shape: ShapeLike, named: Mapping[str, Shape] = SHAPES) -> Shape:
    """Return the shape itself, or the one that a name or a pair of names gives."""
    if isinstance(shape, Shape):
        return shape
    names = list(shape) if isinstance(shape, tuple | list) and shape else [shape]
    names = [re.sub(r"[\s-]+", "_", n.strip().lower()) if isinstance(n, str) else n for n in names]
    for name in names:
        checks.check_choice("shape", name, named)
    joined = "_".join(sorted(set(map(str, names)), key=lambda name: name not in _DIRECTIONS))
    if joined not in named:
        raise ValueError(
            f"The shapes {' and '.join(map(repr, names))} contradict each other or do not combine. "
            "Pair 'increasing' or 'decreasing' with one of 'convex', 'concave' and 's_shaped'."
        )
    return named[joined]
