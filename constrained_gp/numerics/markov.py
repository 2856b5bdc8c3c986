"""The Matérn 3/2 field on equally spaced knots, as a recursion.

The field and its derivative form a Markov process. Filtering out the derivative gives the exact
Cholesky factor of the covariance in O(knots), and stays accurate in float32 at length scales
where a dense factorisation fails. A GPU launches a kernel for each step of a loop, so there the factor
is used as a matrix.
"""

import functools
import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from constrained_gp._xla.hardware import on_cpu
from constrained_gp.numerics.arrays import Randomness, Tensor, accumulate, namespace

Pair: TypeAlias = tuple[Array, Array]


class Recursion(NamedTuple):
    """The map from standard normal innovations to the field."""

    step: Array  # knot spacing times sqrt(3) / length scale
    spread: Array  # standard deviation of each knot given those before it
    gain: Array  # how far each innovation moves the expected derivative

    def apply(self, innovations: Array) -> Array:
        """Multiply a vector or a matrix by the Cholesky factor."""
        if not on_cpu():
            factor = self.cholesky()
            return factor @ innovations if innovations.ndim > 1 else jnp.sum(factor * innovations, 1)

        def advance(state: Pair, knot: tuple[Array, Array, Array]) -> tuple[Pair, Array]:
            (value, slope), (spread, gain, innovation) = self._predict(*state), knot
            value = value + spread * innovation
            return (value, slope + gain * innovation), value

        start = jnp.zeros_like(innovations[0])
        return lax.scan(advance, (start, start), (self.spread, self.gain, innovations))[1]

    def apply_transpose(self, columns: Array) -> Array:
        """Multiply by its transpose."""
        return jax.vjp(self.apply, columns)[1](columns)[0]

    def cholesky(self) -> Array:
        """The Cholesky factor as a matrix."""
        knot = jnp.arange(len(self.spread), dtype=float)
        lag = jnp.maximum(knot[:, None] - knot, 0) * self.step
        return (knot[:, None] >= knot) * jnp.exp(-lag) * (self.spread + lag * (self.spread + self.gain))

    def _predict(self, value: Array, slope: Array) -> Pair:
        decay = jnp.exp(-self.step)
        cross = decay * self.step
        return (decay + cross) * value + cross * slope, (decay - cross) * slope - cross * value


class Prefixed(NamedTuple):
    """One independent normal, and then a field."""

    scale: float
    rest: Recursion

    def apply(self, innovations: Array) -> Array:
        return jnp.concatenate([self.scale * innovations[:1], self.rest.apply(innovations[1:])])

    def apply_transpose(self, columns: Array) -> Array:
        return jnp.concatenate([self.scale * columns[:1], self.rest.apply_transpose(columns[1:])])


@functools.partial(jax.jit, static_argnums=0, inline=True)
def recursion(num_knots: int, length_scale: ArrayLike) -> Recursion:
    """Return the recursion for `num_knots` knots on [0, 1]."""
    step = math.sqrt(3) / (num_knots - 1) / jnp.asarray(length_scale, dtype=float)
    to_value, to_slope, value_noise, shared_noise, slope_noise = _transition(step)

    # The slope's variance p starts at 1 and follows p <- (a p + b) / (c p + value_noise), which
    # has a closed form about its fixed point.
    a = to_slope**2 * value_noise + to_value**2 * slope_noise - 2 * to_value * to_slope * shared_noise
    b = value_noise * slope_noise - shared_noise**2
    c = to_value**2
    gap = 1 - a / value_noise
    limit = 2 * (b / value_noise) / (gap + jnp.sqrt(gap**2 + 4 * (c / value_noise) * (b / value_noise)))
    settled = c * limit + value_noise
    rate = ((to_slope * value_noise - to_value * shared_noise) / settled) ** 2
    shrunk = jnp.exp(jnp.arange(num_knots - 1) * jnp.log(rate + 1e-30))
    variance = limit + shrunk * (1 - limit) / (1 + c / settled * (1 - limit) * (1 - shrunk) / (1 - rate))

    spread = jnp.sqrt(c * variance + value_noise)
    gain = (to_value * to_slope * variance + shared_noise) / spread
    return Recursion(step, jnp.pad(spread, (1, 0), constant_values=1), jnp.pad(gain, (1, 0)))


def extrapolate(
    value: Tensor, slope: Tensor, steps: np.ndarray, length_scale: Tensor, rng: Randomness
) -> Tensor:
    """Draw the field after each of some uneven steps, along a new last axis, from its value and slope."""
    xp, rate = namespace(value), math.sqrt(3) / length_scale
    to_value, to_slope, value_noise, shared_noise, slope_noise = _transition(xp.tensordot(steps, rate, 0))
    first, second = xp.moveaxis(rng.standard_normal((len(steps), 2, *value.shape)), 1, 0)
    shared = shared_noise / xp.sqrt(value_noise)
    new = xp.sqrt(value_noise) * first, shared * first + xp.sqrt(slope_noise - shared**2) * second

    def advance(state: tuple, step: tuple) -> tuple:
        (value, slope), (cross, kept, new_value, new_slope) = state, step
        return (
            kept + 2 * cross
        ) * value + cross * slope + new_value, kept * slope - cross * value + new_slope

    return xp.moveaxis(accumulate(advance, (value, slope / rate), (to_value, to_slope, *new)), 0, -1)


def _transition(step: Tensor) -> tuple:
    """What a slope does to the value and to itself over one step, and the covariance of what is new."""
    decay = namespace(step).exp(-step)
    value_noise = _gamma3_cdf(2 * step)
    shared_noise, slope_noise = 2 * (decay * step) ** 2, value_noise + 4 * step * decay**2
    return decay * step, decay * (1 - step), value_noise, shared_noise, slope_noise


def _gamma3_cdf(x: Tensor) -> Tensor:
    """``1 - exp(-x) (1 + x + x^2 / 2)``, without its cancellation at small x."""
    xp = namespace(x)
    small = xp.minimum(x, 0.5)
    series = xp.ones_like(x)
    for order in range(15, 3, -1):
        series = 1 + series * small / order
    return xp.where(x < 0.5, xp.exp(-x) * small**3 / 6 * series, 1 - xp.exp(-x) * (1 + x + x**2 / 2))
