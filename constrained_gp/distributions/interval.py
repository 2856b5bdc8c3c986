"""The standard normal on an interval, accurate far out in either tail."""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, ndtri

_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
# Past this many standard deviations, erfc nears underflow in float32 and a series takes over.
_TAIL = 11.0
# Stands in for an infinite bound, so that gradients stay finite.
FAR = 1e6


def log_cdf(x: Array) -> Array:
    """Return log Phi(x)."""
    far = jnp.minimum(x, -_TAIL)
    in_tail = x < -_TAIL
    body = erfc(-jnp.maximum(x, -_TAIL) / math.sqrt(2)) / 2
    return jnp.log(jnp.where(in_tail, _tail_ratio(far), body)) + jnp.where(in_tail, _log_pdf(far), 0)


def log_mass(low: Array, high: Array) -> Array:
    """Return log(Phi(high) - Phi(low))."""
    _, log_upper, share = _fold(low, high)
    return log_upper + jnp.log(share)


def moments(low: Array, high: Array) -> tuple[Array, Array]:
    """Return the mean and variance."""
    mass = log_mass(low, high)
    at_low, at_high = jnp.exp(_log_pdf(low) - mass), jnp.exp(_log_pdf(high) - mass)
    mean = at_low - at_high
    variance = 1 + (low - mean) * at_low - (high - mean) * at_high
    # The formulas cancel on narrow intervals and in far tails, where the limits are known.
    gap = jnp.maximum(jnp.maximum(low, -high), 0)
    limit = 1 / (12 / (high - low) ** 2 + gap**2 + 1)
    return jnp.clip(mean, low, high), jnp.where(limit < 1e-2, limit, variance)


def quantile(level: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Return the quantile at `level`, and the interval's log mass."""
    sign, log_upper, share = _fold(low, high)
    from_top = jnp.where(sign > 0, 1 - level, level)
    point = sign * _inverse_log_cdf(log_upper + jnp.log1p(-from_top * share))
    return jnp.clip(point, low, high), log_upper + jnp.log(share)


def _fold(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Mirror the interval to the left, where Phi is precise.

    Returns the mirror's sign, log Phi at the upper end, and the share of that mass in the interval.
    """
    mirror = low + high > 0
    low, high = jnp.where(mirror, -high, low), jnp.where(mirror, -low, high)
    log_upper = log_cdf(high)
    return jnp.where(mirror, -1.0, 1.0), log_upper, -jnp.expm1(log_cdf(low) - log_upper)


def _inverse_log_cdf(log_p: Array) -> Array:
    edge = -(_TAIL**2) / 2
    deep = -2 * (jnp.minimum(log_p, edge) + _LOG_SQRT_TWO_PI)
    far = -jnp.sqrt(deep - jnp.log(deep))
    for _ in range(2):
        ratio = _tail_ratio(far)
        far = far - ratio * (jnp.log(ratio) + (deep - far**2) / 2)
    near = ndtri(jnp.minimum(jnp.exp(jnp.maximum(log_p, edge)), 1 - jnp.finfo(log_p.dtype).epsneg))
    return jnp.where(log_p < edge, far, near)


def _log_pdf(x: Array) -> Array:
    return -(x**2) / 2 - _LOG_SQRT_TWO_PI


def _tail_ratio(x: Array) -> Array:
    """Phi(x) / phi(x) for large negative x, by the asymptotic series."""
    inverse_square, series = 1 / x**2, jnp.ones_like(x)
    for odd in range(15, 0, -2):
        series = 1 - odd * inverse_square * series
    return -series / x
