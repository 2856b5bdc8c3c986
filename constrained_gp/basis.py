"""The three Maatouk-Bay bases on equally spaced knots in [0, 1], and their products in two inputs.

Each takes points x, of any shape, and the number of knots, and adds a last axis with one entry for each knot.
Non-negative coefficients give a non-negative curve with `hat`, an increasing one with
`integrated_hat` and a convex one with `twice_integrated_hat`.

Reference: Maatouk and Bay (2017), Gaussian process emulators for computer experiments with
inequality constraints.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def hat(x: ArrayLike, num_knots: int) -> Array:
    """Return ``max(0, 1 - |x - knot| / spacing)``.

    >>> hat(0.25, 3).tolist()
    [0.5, 0.5, 0.0]
    """
    return jnp.maximum(1 - jnp.abs(_offsets(x, num_knots)), 0)


def integrated_hat(x: ArrayLike, num_knots: int) -> Array:
    """Return the integral of `hat` from 0 to x. A coefficient is the curve's slope at its knot.

    >>> integrated_hat(1.0, 3).tolist()
    [0.25, 0.5, 0.25]
    """
    return (_area(_offsets(x, num_knots)) - _area(_offsets(0.0, num_knots))) / (num_knots - 1)


def twice_integrated_hat(x: ArrayLike, num_knots: int) -> Array:
    """Return the integral of `integrated_hat` from 0 to x. A coefficient is the second derivative.

    >>> float(twice_integrated_hat(1.0, 3)[1])
    0.25
    """
    end, start = _offsets(x, num_knots), _offsets(0.0, num_knots)
    return (_moment(end) - _moment(start) - _area(start) * (end - start)) / (num_knots - 1) ** 2


def tensor(
    a: ArrayLike,
    b: ArrayLike,
    num_knots: int | tuple[int, int],
    bases: tuple[Callable, Callable] = (hat, hat),
) -> Array:
    """Return the products of two `bases`, at a and at b, with two last axes for their knots.

    With `hat`, a coefficient is the surface at its pair of knots, and the surface rises in an input exactly
    when the coefficients do.

    >>> tensor(0.25, 1.0, (3, 2)).tolist()
    [[0.0, 0.5], [0.0, 0.5], [0.0, 0.0]]
    """
    rows, columns = num_knots if isinstance(num_knots, tuple) else (num_knots, num_knots)
    return bases[0](a, rows)[..., :, None] * bases[1](b, columns)[..., None, :]


def _offsets(x: ArrayLike, num_knots: int) -> Array:
    """Signed distance from each knot, in knot spacings."""
    if num_knots < 2:
        raise ValueError(f"num_knots must be at least 2, got {num_knots}.")
    return jnp.asarray(x, dtype=float)[..., None] * (num_knots - 1) - jnp.arange(num_knots)


def _area(offset: Array) -> Array:
    """Integral of the unit hat up to `offset`."""
    left, right = jnp.maximum(1 + offset, 0), jnp.maximum(1 - offset, 0)
    return jnp.where(offset < 0, left**2 / 2, 1 - right**2 / 2)


def _moment(offset: Array) -> Array:
    """Integral of `_area` up to `offset`."""
    left, right = jnp.maximum(1 + offset, 0), jnp.maximum(1 - offset, 0)
    return jnp.where(offset < 0, left**3 / 6, offset + right**3 / 6)
