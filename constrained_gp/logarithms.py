"""Logarithms that a CPU can vectorise. In float64, XLA calls the C library once for each element."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from constrained_gp.hardware import on_cpu

_MANTISSA_BITS = 52
_ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)


@jax.custom_jvp
def log(x: Array) -> Array:
    if x.dtype != jnp.float64 or not x.ndim or not on_cpu():
        return jnp.log(x)
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), jnp.float64)
    value = exponent * math.log(2) + _twice_atanh((mantissa - 1) / (mantissa + 1), 10)
    return jnp.where(x > 0, jnp.where(x < jnp.inf, value, x), jnp.where(x == 0, -jnp.inf, jnp.nan))


log.defjvps(lambda tangent, _, x: tangent / x)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """``log(1 + exp(x))``, accurate far into both tails."""
    small = jnp.exp(-jnp.abs(x))
    return jnp.maximum(x, 0) + _twice_atanh(small / (2 + small), 16)


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def _twice_atanh(ratio: Array, num_terms: int) -> Array:
    """The series of ``log((1 + ratio) / (1 - ratio))``."""
    total, square = 2 / (2 * num_terms - 1), ratio * ratio
    for term in reversed(range(num_terms - 1)):
        total = total * square + 2 / (2 * term + 1)
    return ratio * total
