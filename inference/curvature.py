"""The first two derivatives of a program's log density, in its curves' coefficients and its other sites."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from constrained_gp.inference.program import Position
from constrained_gp.inference.target import Target

# In a larger plate all members are probed at once, which is right if they have rows of their own.
_PROBED_APART = 16


class Derivatives(NamedTuple):
    """In the shared coordinates, or along a first axis in each member's: its coefficients, then its sites."""

    gradient: Array
    curvature: Array  # minus the second derivative
    cross: Array  # likewise, in these and the shared coordinates


def derivatives(
    target: Target, anchor: Position, centres: list[Array]
) -> tuple[Derivatives, dict[str, Derivatives], Array]:
    """Return the shared ones, each plate's, and the sums of the loose coordinates' curvatures."""
    plates = target.plates
    rows = {key: jnp.hstack([target.own(key, centres), own.matrix(anchor)]) for key, own in plates.items()}
    point = target.shared(centres, target.coupled(anchor)), rows, target.loose(anchor)

    def log_density(point: tuple[Array, dict[str, Array], Array]) -> Array:
        left, coefs = {None: point[0], **point[1]}, {}
        for block, centre in zip(target.blocks, centres, strict=True):
            if centre.size:
                coefs[block.prefix], left[block.plate] = jnp.split(left[block.plate], centre.shape[-1:], -1)
        position = anchor | target.unravel_coupled(left[None]) | target.unravel_loose(point[2])
        for key, members in plates.items():
            position |= members.sites(left[key])
        return target.program.log_density_given(position, coefs)

    # Each coordinate has the number of the probe that moves it.
    count, probes = len(point[0]), {}
    for key, (size, width) in ((key, matrix.shape) for key, matrix in rows.items()):
        turns = np.arange(size) * (size <= _PROBED_APART)
        probes[key] = count + width * turns[:, None] + np.arange(width)
        count += width * (int(turns.max()) + 1)
    numbers = np.arange(len(point[0])), probes, np.full(len(point[2]), count)
    gradient, along = jax.linearize(jax.grad(log_density), point)

    def column(probe: Array) -> tuple:
        return along(jax.tree.map(lambda own: -(probe == own).astype(float), numbers))

    # One column at a time, so that memory does not grow with rows times knots.
    found = gradient, lax.map(column, jnp.arange(count + bool(len(point[2]))))
    gradient, columns = jax.tree.map(lambda array: jnp.where(jnp.isfinite(array), array, 0), found)
    shared, by_plate = columns[0][: len(point[0])], {}
    for key, own in probes.items():
        curvature = columns[1][key][own, np.arange(len(own))[:, None]]
        cross = jnp.moveaxis(columns[1][key][: len(shared)], 0, -1)
        by_plate[key] = Derivatives(gradient[1][key], (curvature + curvature.mT) / 2, cross)
    return Derivatives(gradient[0], shared, shared), by_plate, columns[2][-1]
