"""A sampled curve, or a plate of them, that can be evaluated anywhere."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.primitives import _PYRO_STACK, Messenger

from constrained_gp._xla import is_traced
from constrained_gp.data import checks
from constrained_gp.models.extrapolation import Innovations, extend, kept_bounds, knots_past
from constrained_gp.models.plates import Plate
from constrained_gp.models.terms import CurveTerm
from constrained_gp.numerics.arrays import DENSE_LIMIT, Tensor
from constrained_gp.numerics.polynomials import Polynomials

# The cells past each end, as shares of the domain. After the last, the curve goes on straight.
_STEPS = 2.0 ** np.arange(8) / 16
NUM_INNOVATIONS = 4 * len(_STEPS)


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """What `models.function` returns. Call it at any x, as often as you like. It declares no sites.

    For curves in a plate, `member` holds the index of the curve for each x, and broadcasts with it. Without
    it, x broadcasts against the plate.

    Attributes:
        common: With `pool=True`, the curve about which the members vary.
    """

    term: CurveTerm
    knots: np.ndarray  # on [0, 1]
    domain: tuple[float, float]
    bounds: tuple[float, float]
    sites: dict[str, Array]  # by role; in a plate, with a first axis of members
    innovations: Array  # which steer it past the domain
    has_default_domain: bool
    plate: Plate | None = None
    common: "Function | None" = None

    def __call__(self, x: ArrayLike, member: ArrayLike | None = None) -> Array:
        """Return the curve at x."""
        values, (low, high) = self._at(x, member, 0), kept_bounds(self.term.shape, self.bounds)
        # Only rounding can take it past them. A clip would halve the gradient of a value on a bound.
        values = jnp.where(values < low, low, values) if low > -math.inf else values
        return jnp.where(values > high, high, values) if high < math.inf else values

    def slope(self, x: ArrayLike, member: ArrayLike | None = None) -> Array:
        """Return its derivative at x."""
        slopes = self._at(x, member, 1)
        return jnp.where(self.term.shape.direction * slopes < 0, 0, slopes)

    def integral(self, x: ArrayLike, member: ArrayLike | None = None) -> Array:
        """Return its integral from the left end of the domain to x."""
        return self._at(x, member, -1)

    def extensions(self) -> tuple[list[np.ndarray], Array]:
        """Return the knots and control points past each end, of splines in the distance from it."""
        shape, sites = self.term.shape, self.sites

        def coefs(edges: Array, normals: Array) -> Tensor:
            return self.term.prior.extrapolate(edges, _STEPS, Innovations(normals), shape.signed)

        try:
            coef = (jax.vmap(coefs) if self.plate else coefs)(sites["edges"], self.innovations)
            # The link is exponential, so a few draws would otherwise swamp the mean.
            cap = 2 * sites["steepest"][..., None, None]
            coef = jnp.clip(coef, -cap, cap) * sites["gains"][..., None]
            past = jax.vmap(lambda side, own: extend(shape, self.bounds, sites, side, _STEPS, own), (0, -2))
            return [knots_past(self.knots, side, _STEPS) for side in (0, 1)], jnp.asarray(
                past(jnp.arange(2), coef)
            )
        except jax.errors.TracerArrayConversionError as error:
            raise TypeError(
                "x may lie past the domain, but an `extrapolate` of your own gave JAX's arrays to NumPy. "
                "Use operators there, or `array.__array_namespace__()`."
            ) from error

    def _at(self, x: ArrayLike, member: ArrayLike | None, derivative: int) -> Array:
        (low, high), points = self.domain, self.sites["control_points"]
        place, unit = unit_place(x, self.domain), (high - low) ** -derivative
        is_inside = isinstance(place, np.ndarray) and check_place(place, self.has_default_domain)
        if self.plate is None and member is not None:
            raise ValueError("This curve is in no plate, so it has no members. Pass only x.")
        basis, terms = self._basis(is_inside)
        if is_inside and self.plate is None and place.size * len(points) <= DENSE_LIMIT:
            return jnp.asarray(unit * basis.at(place, derivative)) @ terms
        pieces = basis.weighted(terms)
        if self.plate is None:
            return jnp.asarray(unit * pieces.at(place, derivative))
        if member is None and self.plate.dim == -1 and place.shape[-1:] in ((), (1,)):
            return jnp.asarray(unit * pieces.at(place.reshape(place.shape[:-1]), derivative))
        index = _read_member(member, self.plate, place.shape)
        return jnp.where(
            (index < 0) | (index >= len(points)), jnp.nan, unit * pieces.at(place, derivative, index)
        )

    def _basis(self, is_inside: bool) -> tuple[Polynomials, Array]:
        """Return a basis, and its weights: the curve's start and steps, and if needed those past each end."""
        knots, points = [self.knots], [self.sites["control_points"]]
        if not is_inside:
            outer_knots, outer_points = self.extensions()
            knots, points = knots + outer_knots, [*points, *outer_points]
        weights = jnp.concatenate([points[0][..., :1], *(jnp.diff(each) for each in points)], -1)
        return Polynomials.basis(*knots), weights


def unit_place(x: ArrayLike, domain: tuple[float, float]) -> Tensor:
    """Return x on the scale where the domain is [0, 1], as NumPy's array if it is known."""
    xp, (low, high) = jnp if is_traced(x) else np, domain
    return xp.asarray((xp.asarray(x, float) - low) / (high - low))


def check_place(place: np.ndarray, has_default_domain: bool) -> bool:
    """Return whether all of x, scaled to the domain, lies in it."""
    checks.check_finite("x", place)
    num_outside = np.sum((place < 0) | (place > 1))
    # Forecasts are drawn under a seed. With none, these are the data of a fit.
    is_fitting = not any(isinstance(each, handlers.seed) for each in _PYRO_STACK)
    if has_default_domain and is_fitting and num_outside > max(place.size / 2, 4):
        raise ValueError(
            f"x runs from {place.min():g} to {place.max():g}, mostly outside the domain, which by default "
            "is (0, 1). Pass domain=(low, high)."
        )
    return not num_outside


def _read_member(member: ArrayLike | None, plate: Plate, shape: tuple[int, ...]) -> Tensor:
    if member is None:
        member = np.arange(plate.size).reshape(-1, *[1] * (-1 - plate.dim))
    index: Tensor = jnp.asarray(member) if is_traced(member) else np.asarray(member)
    if index.dtype.kind not in "iu":
        raise ValueError(
            f"member must hold integers, got {index.dtype}. pandas.factorize turns labels into those."
        )
    if isinstance(index, np.ndarray) and np.any((index < 0) | (index >= plate.size)):
        raise ValueError(
            f"Plate {plate.name!r} has members 0 to {plate.size - 1}, got {index.min()} to {index.max()}."
        )
    if any(1 != a != b != 1 for a, b in zip(shape[::-1], index.shape[::-1], strict=False)):
        raise ValueError(
            f"x has shape {shape}, but the members of plate {plate.name!r} have shape {index.shape}. "
            "Give each x its member, as in f(x, member), or call f(x[:, None]) for every curve at every x."
        )
    # Small integers, such as a categorical's codes, would overflow.
    return index.astype(int)


class Collector(Messenger):
    """Gathers the functions that a program samples, by name."""

    def __init__(self) -> None:
        super().__init__()
        self.functions: dict[str, Function] = {}

    @staticmethod
    def offer(name: str, function: Function) -> None:
        for handler in _PYRO_STACK:
            if isinstance(handler, Collector):
                handler.functions[name] = function
