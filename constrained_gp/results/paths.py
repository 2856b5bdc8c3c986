"""Draws of one spline, on and past its domain."""

import functools
from dataclasses import dataclass

import numpy as np

from constrained_gp.models.extrapolation import extend, knots_past
from constrained_gp.models.priors import Prior
from constrained_gp.models.shapes import Shape
from constrained_gp.numerics import spline

# Past an end, cells widen by this factor. After the last, some 60 spans out, draws go on straight.
_GROWTH, _NUM_CELLS = 1.2, 36


@dataclass(frozen=True, eq=False)
class Paths:
    """`sites` holds the curve's own sites, by role. Its control points stay within `bounds`."""

    shape: Shape
    prior: Prior
    knots: np.ndarray
    bounds: tuple[float, float]
    sites: dict[str, np.ndarray]

    def at(self, x: np.ndarray, derivative: int = 0) -> np.ndarray:
        """Return an array (chain, draw, len(x))."""
        design = spline.locate(x, self.knots, derivative)
        values = spline.evaluate(self.sites["control_points"], design, derivative)
        for side, outside in enumerate((x < self.knots[0], x > self.knots[-1])):
            if outside.any():
                knots, points = self._extensions[side]
                outwards = 2 * side - 1
                design = spline.locate(outwards * (x[outside] - self.knots[-side]), knots, derivative)
                values[..., outside] = outwards**derivative * spline.evaluate(points, design, derivative)
        return values

    def landmarks(self, count: int) -> np.ndarray:
        """`count` points across the domain, spaced as the knots are."""
        return np.interp(np.linspace(0, len(self.knots) - 1, count), np.arange(len(self.knots)), self.knots)

    @functools.cached_property
    def _extensions(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self._extend(side) for side in (0, 1)]

    def _extend(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the knots and control points past one end, as a spline in the distance from it."""
        steps = _GROWTH ** np.arange(_NUM_CELLS) / max(len(self.knots) - 1, 50)
        rng = np.random.default_rng(side)
        coef = self.prior.extrapolate(self.sites["edges"][..., side, :], steps, rng, self.shape.signed)
        # The link is exponential, so a few draws would otherwise swamp the mean.
        largest = self.sites["steepest"]
        cap = 2 * np.maximum(largest, np.quantile(largest, 0.9))[..., None]
        coef = np.clip(coef, -cap, cap)
        if "gains" in self.sites:
            coef = coef * self.sites["gains"][..., [side]]
        return knots_past(self.knots, side, steps), np.asarray(
            extend(self.shape, self.bounds, self.sites, side, steps, coef)
        )


@dataclass(frozen=True, eq=False)
class SlicePaths(Paths):
    """A surface along one input. Past the domain it goes on straight, with the slope of that main effect."""

    main_effect: np.ndarray  # its control points

    def at(self, x: np.ndarray, derivative: int = 0) -> np.ndarray:
        inside = np.clip(x, self.knots[0], self.knots[-1])
        values, outside = super().at(inside, derivative), x != inside
        if outside.any():
            there, edge = (
                spline.evaluate(
                    self.main_effect, spline.locate(own[outside], self.knots, derivative), derivative
                )
                for own in (x, inside)
            )
            values[..., outside] = there if derivative else values[..., outside] + (there - edge)
        return values
