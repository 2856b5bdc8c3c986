"""Elliptical slice sampling of ``Normal(x) * exp(log_ratio(x))``.

Reference: Murray, Adams and MacKay (2010), Elliptical slice sampling.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from constrained_gp._xla import fuse
from constrained_gp.inference.moves.randomness import normals_and_uniforms

_WINDOW_WIDTHS = 5
_WINDOW_TRIES = 12


def slice_ellipse(
    uniforms: Array,
    log_ratio: Callable[[Array], Array],
    point: Array,
    value: Array,
    direction: Array,
    moving: Array | bool,
) -> tuple[Array, Array]:
    """Move the `moving` coordinates along the ellipse through `point` and the normal draw `direction`.

    Of the `uniforms`, one sets the slice, and each other pays for one try. When they run out
    the point stays, which keeps the move reversible. Returns the new point and its log ratio.
    Give NaN for a `value` that is not known. The loop finds it, so the density is compiled only once.
    """

    def at(angle: Array) -> Array:
        return jnp.where(moving, point * jnp.cos(angle) + direction * jnp.sin(angle), point)

    def shrink(state: tuple) -> tuple:
        tries, angle, low, high, value, _ = state
        found = log_ratio(at(angle))
        value = jnp.where(tries == 0, found, value)
        # Written so that a NaN lies outside the slice.
        is_inside = (tries > 0) & (found > value + depth)
        low, high = jnp.where(angle < 0, angle, low), jnp.where(angle > 0, angle, high)
        retry = low + (high - low) * lax.dynamic_index_in_dim(uniforms, tries + 1, keepdims=False)
        angle = jnp.where(is_inside, angle, jnp.where(tries == 0, first, retry))
        return tries + 1, angle, low, high, jnp.where(is_inside, found, value), is_inside

    depth, first, tries = jnp.log(uniforms[0]), 2 * jnp.pi * uniforms[1], jnp.where(jnp.isnan(value), 0, 1)
    start = (tries, tries * first, first - 2 * jnp.pi, first, value, jnp.array(False))
    _, angle, _, _, value, is_inside = lax.while_loop(lambda s: ~s[5] & (s[0] < len(uniforms)), shrink, start)
    return jnp.where(is_inside, at(angle), point), value


def window_ellipses(key: Array, log_ratio: Callable[[Array], Array], point: Array, count: int) -> Array:
    """Take `count` ellipses for a standard normal, each over a random window of coordinates."""
    size = len(point)

    def move(state: tuple[Array, Array], noise: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        direction, uniforms = noise
        reach = size * jnp.exp2(-jnp.floor(uniforms[0] * _WINDOW_WIDTHS)) / 2
        moving = (jnp.abs(jnp.arange(size) + 0.5 - uniforms[1] * size) <= reach + 0.5) | (2 * reach >= size)
        return slice_ellipse(uniforms[2:], log_ratio, *state, direction, moving), None

    noise = normals_and_uniforms(key, count, size, 3 + _WINDOW_TRIES)
    return fuse(lambda: lax.scan(move, (point, jnp.full((), jnp.nan, point.dtype)), noise)[0][0])
