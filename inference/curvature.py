"""The first two derivatives of a program's log density, in its curves' coefficients and its other sites."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from constrained_gp._xla import hoist
from constrained_gp.inference.moves.randomness import select
from constrained_gp.inference.program import Position
from constrained_gp.inference.target import FEW_MEMBERS, Target

Tree = TypeVar("Tree")
# The log density at a position, with curves' coefficients substituted by prefix.
Likelihood: TypeAlias = Callable[[Position, dict[str, Array]], Array]


class Derivatives(NamedTuple):
    """In the shared coordinates, or along a first axis in each member's: its coefficients, then its sites."""

    gradient: Array
    curvature: Array  # minus the second derivative
    cross: Array  # likewise, in these and the shared coordinates


def weighted_mean(weights: Array, rings: Tree) -> Tree:
    return jax.tree.map(lambda ring: jnp.tensordot(weights, ring, 1), rings)


def derivatives(
    target: Target, given: Likelihood, history: Position, coefs: list[Array], weights: Array
) -> tuple[Derivatives, dict[str, Derivatives], Array]:
    """Return the shared ones, each plate's, and the sums of the loose coordinates' curvatures.

    They are taken at the weighted mean of the draws. But the means of many latent inputs fit the data better
    than any draw does, and would ask for too steep a curve. There the draws' gradients are averaged.
    """

    def as_point(position: Position, coefs: list[Array]) -> tuple[Array, dict[str, Array], Array]:
        rows = {
            key: jnp.hstack([target.own(key, coefs), own.matrix(position)]) for key, own in plates.items()
        }
        return target.shared(coefs, target.coupled(position)), rows, target.loose(position)

    plates, (anchor, centres) = target.plates, weighted_mean(weights, (history, coefs))
    point = as_point(anchor, centres)

    def log_density(point: tuple[Array, dict[str, Array], Array]) -> Array:
        left: dict[str | None, Array] = {None: point[0]} | point[1]  # type: ignore[assignment]
        coefs = {}
        for block, centre in zip(target.blocks, centres, strict=True):
            if centre.size:
                coefs[block.prefix], left[block.plate] = jnp.split(left[block.plate], centre.shape[-1:], -1)
        position = anchor | target.unravel_coupled(left[None]) | target.unravel_loose(point[2])
        for key, members in plates.items():
            position |= members.sites(left[key])
        return given(position, coefs)

    # Each coordinate has the number of the probe that moves it. Members with rows of their own share probes.
    count, probes = len(point[0]), {}
    for key, (size, width) in ((key, matrix.shape) for key, matrix in point[1].items()):
        turns = np.arange(size) * (size <= FEW_MEMBERS)
        probes[key] = count + width * turns[:, None] + np.arange(width)
        count += width * (int(turns.max()) + 1)
    numbers = np.arange(len(point[0])), probes, np.full(len(point[2]), count)
    count += bool(len(point[2]))
    draws = jax.vmap(as_point)(history, coefs)

    def column(probe: Array) -> tuple:
        at = point
        if target.has_long_site:
            at = select(probe < count, point, jax.tree.map(lambda ring: ring[probe - count], draws))
        return jax.jvp(
            jax.grad(log_density), (at,), (jax.tree.map(lambda own: -(probe == own).astype(float), numbers),)
        )

    # One column at a time, so that memory does not grow with rows times knots.
    probing = jnp.arange(count + len(weights) * target.has_long_site)
    gradients, columns = lax.map(hoist(column, probing[0]), probing)
    shares = jnp.pad(weights, (count, 0)) if target.has_long_site else (probing == 0).astype(float)
    found = weighted_mean(shares, jax.tree.map(jnp.nan_to_num, gradients)), columns
    gradient, columns = jax.tree.map(lambda array: jnp.where(jnp.isfinite(array), array, 0), found)
    shared, by_plate = columns[0][: len(point[0])], {}
    for key, own in probes.items():
        curvature = columns[1][key][own, np.arange(len(own))[:, None]]
        cross = jnp.moveaxis(columns[1][key][: len(shared)], 0, -1)
        by_plate[key] = Derivatives(gradient[1][key], (curvature + curvature.mT) / 2, cross)
    return Derivatives(gradient[0], shared, shared), by_plate, columns[2][count - 1]
