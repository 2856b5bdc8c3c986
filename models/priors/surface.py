"""The prior of a surface: two curves, joined, bent into an S, and roughened. See docs/surfaces.md.

Every site is normal and every map but the last is smooth, since samplers move them all by gradients.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.nn import sigmoid

from constrained_gp.models.priors.base import Prior
from constrained_gp.models.sites import Request, Sites
from constrained_gp.numerics.spline import knot_areas

_CURVE_WAVES, _FIELD_WAVES = 8, 4
# About the precision with which data fix a wave's weight, in a curve's log slope and in the field.
_CURVE_PRECISION, _FIELD_PRECISION = 15.0, 3000.0
# The parts are simple or rough together, by this correlation. That puts mass on a plane.
_TOGETHER = 0.7


class SurfacePrior(Prior):
    """The law of the slopes along one input."""

    num_knots, can_be_signed = 15, True
    name = "surface"

    def declare(self, sites: Sites, request: Request) -> Array:
        """Return slopes whose mean is 1, unless they are signed."""
        u, order = np.linspace(0, 1, request.size), np.arange(1, _CURVE_WAVES + 1)
        end = np.log(0.52 / (u + 0.02)) / np.log(26)
        waves, speeds = np.c_[end, end[::-1], np.cos(np.pi * np.outer(u, order))], np.r_[2, 2, order]
        spreads = (request.scale + 0.5 * request.signed) * np.minimum(1, (speeds / 2) ** -2.5)
        field = waves @ _weights(sites, spreads, _CURVE_PRECISION / speeds**2)
        if request.signed:
            return field + _normal(sites, "slope")
        slopes = jnp.exp(field - lax.stop_gradient(field.max()))
        return slopes / (slopes @ knot_areas(request.size))


def unit_surface(prefix: str, directions: tuple[int, int], counts: tuple[int, int]) -> Array:
    """Declare the sites, and return control points that run from about 0 to 1."""
    sites = Sites(prefix)
    shared = _TOGETHER * _normal(sites, "roughness")

    def size(part: str, log_odds: float) -> Array:
        own = math.sqrt(1 - _TOGETHER**2) * _normal(sites, f"{part}_roughness")
        return sigmoid(log_odds + 2.2 * (shared + own)) + 1e-4

    curves, waves, order = [], [], np.arange(1, _FIELD_WAVES + 1)
    for part, direction, count in zip("ab", directions, counts, strict=True):
        request, running = (
            Request(count, not direction, scale=6 * size(part, -2.5)),
            np.tri(count + 1, count, -1),
        )
        curves.append(
            running @ (SurfacePrior().declare(Sites(f"{prefix}{part}_"), request) * knot_areas(count))
        )
        waves.append(np.cos(np.pi * np.outer(running @ knot_areas(count), order)))
    table = _joined(sites, curves[0][:, None], curves[1], directions)

    steepness, middle = 14 * size("bend", -2.2) + 0.01, sigmoid(0.8 * _normal(sites, "middle"))
    low, high, table = (sigmoid(steepness * (own - middle)) for own in (0, 1, table))
    spreads = 0.2 * size("field", -5.0) * 2 / (order[:, None] ** 2 + order**2)
    field = waves[0] @ _weights(Sites(f"{prefix}field_"), spreads, _FIELD_PRECISION) @ waves[1].T
    table = _monotone((table - low) / (high - low) + field, directions)
    return table[:: directions[0] or 1, :: directions[1] or 1]


def _joined(sites: Sites, a: Any, b: Any, directions: tuple[int, int]) -> Array:
    """Return what is 0, p, q and 1 at the corners: a sum, a product, a least, a greatest or a blend."""
    lean, cross = _normal(sites, "lean"), _normal(sites, "cross")
    lean, cross = lean + 0.3 * lean**3, 0.3 * cross + cross**3
    p, q, both = sigmoid(cross + lean), sigmoid(cross - lean), a * b
    if all(directions):
        least = (a + b - jnp.sqrt((a - b) ** 2 + 1e-3)) / 2
        both += sigmoid(2 * _normal(sites, "corner") - 1) * (least - both)
    return p * a + q * b + (1 - p - q) * both


def _monotone(table: Array, directions: tuple[int, int]) -> Array:
    """Return the mean of the least rising table above this one and the greatest below it."""

    def running_max(values: Array, axis: int, before: np.ndarray) -> Array:
        masked = jnp.where(before[:, :, None], jnp.moveaxis(values, axis, 0), -1e9)
        return jnp.moveaxis(masked.max(1), 0, axis)

    above, negated = table, -table
    for axis in np.flatnonzero(directions).tolist():
        before = np.tri(table.shape[axis], dtype=bool)
        above, negated = running_max(above, axis, before), running_max(negated, axis, before.T)
    return (above - negated) / 2


def _normal(sites: Sites, role: str) -> Array:
    return sites.draw(role, dist.Normal())


def _weights(sites: Sites, spreads: Array, precision: np.ndarray | float) -> Array:
    """Return normal weights. Each site is in units of about its posterior spread, which avoids a funnel."""
    ratio = jnp.sqrt(1 + precision * spreads**2)
    return spreads / ratio * sites.draw("waves", dist.Normal(0.0, ratio).to_event(ratio.ndim))
